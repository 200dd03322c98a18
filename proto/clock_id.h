// The enum ClockId of hiprofiler's plugin messages, which is not that of its records.
#pragma once

#include <time.h>

#include "common/base.h"

// REALTIME for an unknown one.
static inline clockid_t clock_of_plugin_id(unsigned id)
{
    static const clockid_t clocks[] = { CLOCK_REALTIME,        CLOCK_BOOTTIME,  CLOCK_REALTIME,
                                        CLOCK_REALTIME_COARSE, CLOCK_MONOTONIC, CLOCK_MONOTONIC_COARSE,
                                        CLOCK_MONOTONIC_RAW };
    return id < COUNT_OF(clocks) ? clocks[id] : CLOCK_REALTIME;
}
