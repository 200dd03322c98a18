// The CPU lines of /proc/stat, as times that never fall and never jump when a core comes or goes.
#pragma once

#include "common/error.h"
#include "common/procfs.h"
#include "plugins/support/counter.h"

enum cpu_column {
    CPU_USER,
    CPU_NICE,
    CPU_SYSTEM,
    CPU_IDLE,
    CPU_IOWAIT,
    CPU_IRQ,
    CPU_SOFTIRQ,
    CPU_STEAL,
    CPU_COLUMNS,
};

// One line, as the kernel wrote it.
struct cpu_line {
    int32_t core; // -1 for the line that sums them.
    uint64_t ticks[CPU_COLUMNS];
};

bool cpu_line_next(struct bytes *stat, struct cpu_line *line);

// In ticks. `busy` includes user and system; `all` is busy, idle and iowait.
struct cpu_time {
    uint64_t user, system, busy, all;
};

struct cpu_core {
    bool online;
    struct cpu_time now, previous;
    struct counter user, system, other, idle;
};

// Zero is the state before the first update.
struct cpu_times {
    VEC(struct cpu_core) cores;    // By number.
    struct cpu_time now, previous; // Of the machine.
};

struct sonde_error *cpu_times_update(struct cpu_times *times, struct bytes stat);
void cpu_times_deinit(struct cpu_times *times);

static inline uint64_t ticks_to_ms(uint64_t ticks)
{
    // Not by way of nanoseconds, which overflow when summed over many cores and years.
    return ticks * 1000 / (uint64_t)sysconf(_SC_CLK_TCK);
}
