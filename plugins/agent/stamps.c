#include "plugins/agent/stamps.h"

#include "common/procfs.h"

#define CALIBRATION (2 * NS_PER_MS)
#define SHORTEST_SPAN (50 * NS_PER_MS)
#define LARGEST_SLEW 1e6 // Nanoseconds. More than this is a suspend, which calls for a jump.

struct reading {
    uint64_t stamp, time;
};

// The kernel keeps time with the counter only while it finds it steady and equal on all CPUs.
static bool is_counter_stable(void)
{
    SCOPED(buf) name = { 0 };
    if (!proc_read(AT_FDCWD, "/sys/devices/system/clocksource/clocksource0/current_clocksource", &name))
        return false;
#if defined(__x86_64__)
    return strcmp(buf_string(&name), "tsc\n") == 0;
#elif defined(__aarch64__)
    return strcmp(buf_string(&name), "arch_sys_counter\n") == 0;
#else
    return false;
#endif
}

// The tightest of a few tries, since any one may be interrupted.
static struct reading read_both(void)
{
    struct reading best = { 0 };
    uint64_t best_gap = UINT64_MAX;
    for (int i = 0; i < 5; i++) {
        uint64_t before = agent_ordered_stamp(true), time = clock_boottime(), gap = agent_ordered_stamp(true) - before;
        if (gap < best_gap) {
            best_gap = gap;
            best = (struct reading){ before + gap / 2, time };
        }
    }
    return best;
}

void stamp_clock_init(struct stamp_clock *clock)
{
    *clock = (struct stamp_clock){ 0 };
    if (!is_counter_stable())
        return;
    struct reading first = read_both();
    struct timespec pause = timespec_from_ns(CALIBRATION);
    nanosleep(&pause, NULL);
    struct reading second = read_both();
    if (second.stamp > first.stamp)
        *clock = (struct stamp_clock){ true, second.stamp, second.time,
                                       (double)(second.time - first.time) / (double)(second.stamp - first.stamp),
                                       second.time };
}

void stamp_clock_adjust(struct stamp_clock *clock)
{
    if (!clock->counts_cycles || clock_boottime() - clock->measured_time < SHORTEST_SPAN)
        return;
    struct reading now = read_both();
    uint64_t predicted = stamp_clock_time(clock, now.stamp);
    double error = (double)(int64_t)(now.time - predicted);
    if (now.stamp <= clock->stamp || error > LARGEST_SLEW || error < -LARGEST_SLEW) {
        clock->time = now.time;
    } else {
        clock->ns_per_cycle =
            ((double)(now.time - clock->measured_time) + error / 2) / (double)(now.stamp - clock->stamp);
        clock->time = predicted;
    }
    clock->stamp = now.stamp;
    clock->measured_time = now.time;
}
