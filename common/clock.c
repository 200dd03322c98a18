#include "common/clock.h"

enum {
    SNAPSHOT_TRIES = 4
};

struct clock_snapshot clock_snapshot_take(void)
{
    // Preemption between two reads would skew every converted time, so keep the tightest of a few tries.
    struct clock_snapshot best = { 0 };
    uint64_t best_spread = UINT64_MAX;
    for (int i = 0; i < SNAPSHOT_TRIES; i++) {
        struct clock_snapshot now;
        uint64_t before = clock_boottime();
        now.realtime_coarse = clock_read(CLOCK_REALTIME_COARSE);
        now.realtime = clock_read(CLOCK_REALTIME);
        now.monotonic = clock_read(CLOCK_MONOTONIC);
        now.monotonic_raw = clock_read(CLOCK_MONOTONIC_RAW);
        now.monotonic_coarse = clock_read(CLOCK_MONOTONIC_COARSE);
        uint64_t spread = clock_boottime() - before;
        now.boottime = before + spread / 2;
        if (spread < best_spread) {
            best = now;
            best_spread = spread;
        }
    }
    return best;
}
