// Every clock's distance from BOOTTIME, frozen at one moment, so that a step of the wall clock cannot tear a trace.
#pragma once

#include "common/clock.h"
#include "common/error.h"

struct timebase {
    struct clock_snapshot clocks;
    int64_t offsets[CLOCK_TAI + 1]; // By clockid_t.
};

struct timebase timebase_freeze(void);

static inline int64_t timebase_offset(const struct timebase *timebase, clockid_t clock)
{
    return clock >= 0 && clock <= CLOCK_TAI ? timebase->offsets[clock] : 0;
}

// ProfilerPluginConfig.clock. False, and REALTIME, for a name that Linux has no clock for.
bool timebase_parse_clock(const char *name, clockid_t *ret);
