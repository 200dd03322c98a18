// A clock snapshot, to and from its message.
#pragma once

#include "common/clock.h"
#include "proto/sonde.pb-c.h"

static inline Pb__ClockSnapshot clocks_to_message(const struct clock_snapshot *clocks)
{
    Pb__ClockSnapshot message = PB__CLOCK_SNAPSHOT__INIT;
    message.boottime = clocks->boottime;
    message.realtime = clocks->realtime;
    message.realtime_coarse = clocks->realtime_coarse;
    message.monotonic = clocks->monotonic;
    message.monotonic_coarse = clocks->monotonic_coarse;
    message.monotonic_raw = clocks->monotonic_raw;
    return message;
}

// All zero for NULL.
static inline struct clock_snapshot clocks_from_message(const Pb__ClockSnapshot *message)
{
    if (!message)
        return (struct clock_snapshot){ 0 };
    return (struct clock_snapshot){ message->boottime,  message->realtime,         message->realtime_coarse,
                                    message->monotonic, message->monotonic_coarse, message->monotonic_raw };
}

// The same clocks at another moment: they keep their distances.
static inline struct clock_snapshot clocks_moved_to(const Pb__ClockSnapshot *message, uint64_t boottime)
{
    struct clock_snapshot clocks = clocks_from_message(message);
    uint64_t shift = boottime - clocks.boottime;
    return (struct clock_snapshot){ boottime,
                                    clocks.realtime + shift,
                                    clocks.realtime_coarse + shift,
                                    clocks.monotonic + shift,
                                    clocks.monotonic_coarse + shift,
                                    clocks.monotonic_raw + shift };
}
