// A kernel counter, made into a total that never falls. Kernel counters do: a driver is reloaded, or 32 bits wrap.
#pragma once

#include "common/base.h"

struct counter {
    uint64_t total;  // The first reading, plus every rise since.
    uint64_t change; // What the latest reading added.
    uint64_t reading;
};

// A reset cannot be told from a wrap, so a fall adds nothing and counting goes on from there.
static inline void counter_update(struct counter *counter, uint64_t reading)
{
    counter->change = reading > counter->reading ? reading - counter->reading : 0;
    counter->total += counter->change;
    counter->reading = reading;
}

// 0 if `whole` is.
static inline double ratio_of(uint64_t part, uint64_t whole)
{
    return whole ? (double)part / (double)whole : 0;
}

// From 0 to 100, even if the two were not read at quite the same moment.
static inline double percent_of(uint64_t part, uint64_t whole)
{
    return ratio_of(100 * MIN(part, whole), whole);
}
