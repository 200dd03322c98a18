// Turns the agent's stamps into BOOTTIME.
#pragma once

#include "plugins/agent/protocol.h"

// A line through one point, which is bent now and then to meet the clock again without a jump.
struct stamp_clock {
    bool counts_cycles;
    uint64_t stamp, time;
    double ns_per_cycle;
    uint64_t measured_time; // What the clock really said at `stamp`.
};

// Takes a few milliseconds if there is a cycle counter to measure.
void stamp_clock_init(struct stamp_clock *clock);

// Call it about ten times a second.
void stamp_clock_adjust(struct stamp_clock *clock);

static inline uint64_t stamp_clock_time(const struct stamp_clock *clock, uint64_t stamp)
{
    if (!clock->counts_cycles)
        return stamp;
    // An untrusted stamp may be anything, and the product must stay in range.
    int64_t cycles = MAX(MIN((int64_t)(stamp - clock->stamp), INT64_C(1) << 48), -(INT64_C(1) << 48));
    return clock->time + (uint64_t)(int64_t)((double)cycles * clock->ns_per_cycle);
}
