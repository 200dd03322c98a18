// The loop's side of the device's lease: keeping other jobs out, and seeing it end.
#pragma once

#include "server/lease/file.h"
#include "server/store/worker.h"

struct leases {
    struct lease_place place;
    unsigned claims; // Calls that are taking the lease, and have not reached the disk yet.

    struct worker *worker;
    struct event *timer;
    struct job settling;
    bool is_settling, settle_again;
    uint64_t remaining; // What `settling` has found.
};

// What `place` points to must outlive it. Destroy the worker first.
struct sonde_error *leases_create(struct event_base *base, struct worker *worker, struct lease_place place,
                                  struct leases **ret);
void leases_destroy(struct leases *leases);

// Whether a session with this token, which may be empty, may be created or started now.
struct sonde_error *leases_admit(const struct leases *leases, const char *token);

// After the lease has been taken or renewed.
void leases_watch(struct leases *leases);
