#include "server/plugin/timebase.h"

#include <string.h>

struct timebase timebase_freeze(void)
{
    struct clock_snapshot clocks = clock_snapshot_take();
    int64_t realtime = (int64_t)(clocks.realtime - clocks.boottime);
    // TAI is a whole number of seconds ahead.
    uint64_t utc = clock_read(CLOCK_REALTIME), tai = clock_read(CLOCK_TAI);
    uint64_t leap = tai > utc ? (tai - utc + NS_PER_S / 2) / NS_PER_S * NS_PER_S : 0;
    return (struct timebase){
        .clocks = clocks,
        .offsets = {
            [CLOCK_REALTIME] = realtime,
            [CLOCK_REALTIME_ALARM] = realtime,
            [CLOCK_REALTIME_COARSE] = (int64_t)(clocks.realtime_coarse - clocks.boottime),
            [CLOCK_MONOTONIC] = (int64_t)(clocks.monotonic - clocks.boottime),
            [CLOCK_MONOTONIC_COARSE] = (int64_t)(clocks.monotonic_coarse - clocks.boottime),
            [CLOCK_MONOTONIC_RAW] = (int64_t)(clocks.monotonic_raw - clocks.boottime),
            [CLOCK_TAI] = realtime + (int64_t)leap,
        },
    };
}

bool timebase_parse_clock(const char *name, clockid_t *ret)
{
    static const struct {
        const char *name;
        clockid_t clock;
    } names[] = {
        { "", CLOCK_REALTIME },
        { "realtime", CLOCK_REALTIME },
        { "realtime_alarm", CLOCK_REALTIME_ALARM },
        { "realtime_coarse", CLOCK_REALTIME_COARSE },
        { "mono", CLOCK_MONOTONIC },
        { "mono_coarse", CLOCK_MONOTONIC_COARSE },
        { "mono_raw", CLOCK_MONOTONIC_RAW },
        { "boot", CLOCK_BOOTTIME },
        { "boot_alarm", CLOCK_BOOTTIME_ALARM },
        { "tai", CLOCK_TAI },
        { "process_cputime_id", CLOCK_PROCESS_CPUTIME_ID },
        { "thread_cputime_id", CLOCK_THREAD_CPUTIME_ID },
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(names[i].name, name) == 0) {
            *ret = names[i].clock;
            return true;
        }
    }
    *ret = CLOCK_REALTIME;
    return false;
}
