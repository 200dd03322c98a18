// Time as nanoseconds. The timeline's clock is BOOTTIME: it neither steps nor stops in suspend.
#pragma once

#include <stdint.h>
#include <sys/time.h>
#include <time.h>

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)

// 0 if the kernel lacks that clock.
static inline uint64_t clock_read(clockid_t clock)
{
    struct timespec now = { 0 };
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

static inline uint64_t clock_boottime(void)
{
    return clock_read(CLOCK_BOOTTIME);
}

static inline struct timespec timespec_from_ns(uint64_t ns)
{
    return (struct timespec){ .tv_sec = (time_t)(ns / NS_PER_S), .tv_nsec = (long)(ns % NS_PER_S) };
}

static inline struct timeval timeval_from_ns(uint64_t ns)
{
    return (struct timeval){ .tv_sec = (time_t)(ns / NS_PER_S), .tv_usec = (suseconds_t)(ns % NS_PER_S / NS_PER_US) };
}

// All clocks at one moment, in the order of the .htrace header.
struct clock_snapshot {
    uint64_t boottime, realtime, realtime_coarse, monotonic, monotonic_coarse, monotonic_raw;
};

struct clock_snapshot clock_snapshot_take(void);
