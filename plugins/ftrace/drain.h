// Moves events from the kernel's buffers to the output. CPUs are merged by time, because a thread may be born on one
// and run on another, and each event is to carry the name that its thread had then.
#pragma once

#include "plugins/ftrace/focus.h"
#include "plugins/ftrace/output.h"
#include "plugins/ftrace/spool.h"

#define DRAIN_INIT                                                                                                     \
    {                                                                                                                  \
        .threads.proc_fd = -1, .spool.dir_fd = -1                                                                      \
    }

// It must not move.
struct drain {
    struct plans plans;
    struct threads threads;
    struct focus focus;
    struct output output;
    struct kernel_ring own;
    struct kernel_ring top; // For its markers only, where the kernel cannot copy them. Otherwise it has no lanes.
    struct spool spool;
    uint64_t start; // Older events only tell about threads.

    VEC(struct lane *) heap; // The lanes that have an event, oldest first.
    bool told_of_damage;
};

void drain_deinit(struct drain *drain);

// Takes every event up to a moment of BOOTTIME.
struct sonde_error *drain_until(struct drain *drain, uint64_t horizon);

// The same, and then the closing records.
struct sonde_error *drain_finish(struct drain *drain, uint64_t horizon);
