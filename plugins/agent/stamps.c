#include "plugins/agent/stamps.h"

#include "common/procfs.h"
#include "common/thread.h"

#define CALIBRATION (2 * NS_PER_MS)
#define SHORTEST_SPAN (50 * NS_PER_MS)
#define LONGEST_SPAN (2 * NS_PER_S)
#define SCALE_ONE ((double)(UINT64_C(1) << STAMP_SCALE_BITS))
#define LARGEST_SLEW 1e6 // Nanoseconds. More than this is a suspend, which calls for a jump.

struct reading {
    uint64_t stamp, time;
};

static pthread_mutex_t shared_lock = PTHREAD_MUTEX_INITIALIZER;
static struct stamp_clock shared;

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

static int64_t scale_of(double ns, uint64_t cycles)
{
    return (int64_t)(ns / (double)cycles * SCALE_ONE);
}

static void calibrate(struct stamp_clock *clock)
{
    *clock = (struct stamp_clock){ 0 };
    struct reading first = read_both();
    struct timespec pause = timespec_from_ns(CALIBRATION);
    nanosleep(&pause, NULL);
    struct reading second = read_both();
    if (second.stamp <= first.stamp)
        return;
    int64_t scale = scale_of((double)(second.time - first.time), second.stamp - first.stamp);
    *clock = (struct stamp_clock){ true, { { second.stamp, second.time, scale } }, second.time };
}

static void bend(struct stamp_clock *clock)
{
    struct reading now = read_both();
    struct stamp_line old = clock->lines[0], line = { now.stamp, now.time, old.scale };
    uint64_t predicted = stamp_clock_time(clock, now.stamp);
    double error = (double)(int64_t)(now.time - predicted);
    if (now.stamp > old.stamp && error <= LARGEST_SLEW && error >= -LARGEST_SLEW) {
        line.scale = scale_of((double)(now.time - clock->measured_time) + error / 2, now.stamp - old.stamp);
        line.time = predicted;
    }
    memmove(clock->lines + 1, clock->lines, sizeof clock->lines - sizeof line);
    clock->lines[0] = line;
    clock->measured_time = now.time;
}

void stamp_clock_init(struct stamp_clock *clock)
{
    *clock = (struct stamp_clock){ 0 };
    if (!is_counter_stable())
        return;
    HOLD(&shared_lock);
    if (!shared.counts_cycles || clock_boottime() - shared.measured_time > LONGEST_SPAN)
        calibrate(&shared);
    *clock = shared;
}

void stamp_clock_adjust(struct stamp_clock *clock)
{
    HOLD(&shared_lock);
    if (clock->counts_cycles && shared.counts_cycles && clock_boottime() - shared.measured_time >= SHORTEST_SPAN)
        bend(&shared);
}

void stamp_clock_refresh(struct stamp_clock *clock)
{
    HOLD(&shared_lock);
    if (clock->counts_cycles && shared.counts_cycles)
        *clock = shared;
}

uint64_t stamp_clock_span(const struct stamp_clock *clock, uint64_t ns)
{
    return clock->counts_cycles ? (uint64_t)((double)ns * SCALE_ONE / (double)clock->lines[0].scale) : ns;
}
