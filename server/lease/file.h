// The lease as it is kept in the state folder. That file is the only copy, so every server that shares the folder
// agrees. No date is in it, because a board's is often wrong: a lease ends at a BOOTTIME, and a new boot renews it.
#pragma once

#include "proto/leases.pb-c.h"
#include "server/policy.h"

struct lease_place {
    const char *dir;
    char *boot_id;
};

// Never waits for a writer. `lease` is NULL in the result if there is none, or if it has run out.
struct sonde_error *lease_file_read(struct lease_place place, Pb__StoredLease **ret);

// The error for anybody but its holder.
struct sonde_error *lease_refusal(const Pb__Lease *lease);

// The rest waits for the disk, and so is not for the loop's thread.

// With `may_take` false, it only renews.
struct sonde_error *lease_file_acquire(struct lease_place place, const struct grant *caller,
                                       const Pb__AcquireLeaseRequest *request, bool may_take, bool *ret_renewed);

// Gives the lease that it has ended, or NULL.
struct sonde_error *lease_file_release(struct lease_place place, const struct grant *caller,
                                       const Pb__ReleaseLeaseRequest *request, Pb__Lease **ret);

// Writes down that the lease has run out, or has met a new boot. Gives the nanoseconds that it has left.
struct sonde_error *lease_file_settle(struct lease_place place, uint64_t *ret_remaining);
