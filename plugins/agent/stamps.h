// Turns the agent's stamps into BOOTTIME.
#pragma once

#include "plugins/agent/protocol.h"

struct stamp_line {
    uint64_t stamp, time;
    double ns_per_cycle;
};

// A line that is bent now and then to meet the clock again without a jump. Each is a copy of the server's one, so that
// all sources give a stamp the same time, and a thread's sections and calls stay in their order.
struct stamp_clock {
    bool counts_cycles;
    struct stamp_line lines[16]; // From each of the last bends on, the newest first.
    uint64_t measured_time;      // What the clock really said at the newest.
};

// Takes a few milliseconds if there is a cycle counter to measure.
void stamp_clock_init(struct stamp_clock *clock);

// Call it about ten times a second.
void stamp_clock_adjust(struct stamp_clock *clock);

// Takes over others' bends. Call it after reading stamps, and before converting them.
void stamp_clock_refresh(struct stamp_clock *clock);

static inline uint64_t stamp_clock_time(const struct stamp_clock *clock, uint64_t stamp)
{
    if (!clock->counts_cycles)
        return stamp;
    const struct stamp_line *line = clock->lines;
    while (stamp < line->stamp && line + 1 < clock->lines + COUNT_OF(clock->lines) && line[1].stamp)
        line++;
    // An untrusted stamp may be anything, and the product must stay in range.
    int64_t cycles = MAX(MIN((int64_t)(stamp - line->stamp), INT64_C(1) << 48), -(INT64_C(1) << 48));
    return line->time + (uint64_t)(int64_t)((double)cycles * line->ns_per_cycle);
}
