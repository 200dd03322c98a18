// Turns the agent's stamps into BOOTTIME.
#pragma once

#include "plugins/agent/protocol.h"

enum {
    STAMP_SCALE_BITS = 40
};

struct stamp_line {
    uint64_t stamp, time;
    int64_t scale; // Nanoseconds a cycle, in fixed point.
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

// How many stamps a duration is.
uint64_t stamp_clock_span(const struct stamp_clock *clock, uint64_t ns);

static inline uint64_t stamp_clock_time(const struct stamp_clock *clock, uint64_t stamp)
{
    if (!clock->counts_cycles)
        return stamp;
    const struct stamp_line *line = clock->lines;
    while (stamp < line->stamp && line + 1 < clock->lines + COUNT_OF(clock->lines) && line[1].stamp)
        line++;
#ifdef __SIZEOF_INT128__
    return line->time + (uint64_t)((__int128)(int64_t)(stamp - line->stamp) * line->scale >> STAMP_SCALE_BITS);
#else
    return stamp; // Only 64-bit servers count cycles.
#endif
}
