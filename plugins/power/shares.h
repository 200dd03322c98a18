// Estimates of the energy that processes use: each gets the part of a meter's that it had of the machine's CPU time.
#pragma once

#include "plugins/power/sensors.h"
#include "plugins/support/cpu_times.h"
#include "plugins/support/process_table.h"

struct share {
    const struct process *process;
    uint64_t ticks;
};

struct thread_share {
    char name[64];
    uint64_t ticks;
};

// Zero is the state before the first update.
struct shares {
    // Of the latest interval, the most first. One that has just fallen idle is there once more, with no ticks.
    VEC(struct share) processes;
    VEC(struct thread_share) threads; // Of the targets, if they are wanted.

    struct buf basis; // The names of the meters behind the estimates. Empty if there are none.
    double joules_per_tick;

    struct process_table table;
    struct cpu_times times;
};

// `from` is the time of the sample before, or 0.
struct sonde_error *shares_update(struct shares *shares, struct poller *poller, bool wants_threads, uint64_t from);
void shares_estimate(struct shares *shares, const struct sensors *sensors, double seconds);
void shares_deinit(struct shares *shares);
