// One job's leases on some of a fleet's devices: getting them, keeping them and giving them back.
#pragma once

#include "client/cli/farm/fleet.h"
#include "proto/leases.pb-c.h"

// For each member of the fleet.
struct claim {
    enum {
        CLAIM_OUT_OF_REACH, // For now: it is leased, busy or silent.
        CLAIM_FREE,
        CLAIM_ASKED,
        CLAIM_HELD,
        CLAIM_HOPELESS, // It has refused this client.
    } state;
    struct member *member;
    struct sonde_error *obstacle; // Why it is not held.
    uint64_t renewal_due;
    bool is_renewing, is_failing;
};

struct holding {
    struct fleet *fleet; // Open.
    size_t wanted;
    Pb__AcquireLeaseRequest request;
    bool interrupted; // Set it before breaking the loop.
    VEC(struct claim) claims;
};

// All that are wanted, or none. Keeps trying for `patience` nanoseconds.
struct sonde_error *holding_acquire(struct holding *holding, uint64_t patience);

// Call it several times a second. It does not wait, and gives an error if a device has been lost to another job.
struct sonde_error *holding_renew(struct holding *holding);

// Gives back what it holds.
void holding_deinit(struct holding *holding);
