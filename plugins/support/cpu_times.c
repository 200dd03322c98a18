#include "plugins/support/cpu_times.h"

enum {
    MAX_CORES = 65536
};

bool cpu_line_next(struct bytes *stat, struct cpu_line *line)
{
    for (struct bytes text, name; proc_next_line(stat, &text);) {
        if (!proc_next_word(&text, &name) || name.size < 3 || memcmp(name.data, "cpu", 3) != 0)
            continue;
        uint64_t core = 0;
        bool is_core = proc_next_number(&(struct bytes){ name.data + 3, name.size - 3 }, &core);
        line->core = is_core ? (int32_t)core : -1;
        if (core < MAX_CORES && proc_next_numbers(&text, line->ticks, CPU_COLUMNS) > CPU_IDLE)
            return true;
    }
    return false;
}

// False if the idle time has fallen: many kernels start it anew when a core comes back, which a suspend makes it do
// unseen. They also move time between idle and iowait after the fact, so only the sum of the two is used.
static bool advance(struct cpu_core *core, const uint64_t *ticks)
{
    uint64_t idle = ticks[CPU_IDLE] + ticks[CPU_IOWAIT];
    bool goes_on = idle + 1 >= core->idle.reading; // Each of the two is cut to whole ticks.
    counter_update(&core->idle, idle);
    counter_update(&core->user, ticks[CPU_USER]);
    counter_update(&core->system, ticks[CPU_SYSTEM]);
    counter_update(&core->other, ticks[CPU_NICE] + ticks[CPU_IRQ] + ticks[CPU_SOFTIRQ] + ticks[CPU_STEAL]);
    uint64_t busy = core->user.total + core->system.total + core->other.total;
    core->previous = core->now;
    core->now = (struct cpu_time){ core->user.total, core->system.total, busy, busy + core->idle.total };
    return goes_on;
}

static void add_change(struct cpu_time *sum, const struct cpu_core *core)
{
    sum->user += core->now.user - core->previous.user;
    sum->system += core->now.system - core->previous.system;
    sum->busy += core->now.busy - core->previous.busy;
    sum->all += core->now.all - core->previous.all;
}

struct sonde_error *cpu_times_update(struct cpu_times *times, struct bytes stat)
{
    bool is_first = !times->cores.count;
    times->previous = times->now;
    size_t next = 0; // Lines come in the order of the cores, and those that are left out are offline.
    for (struct cpu_line line; cpu_line_next(&stat, &line);) {
        if (line.core < (int32_t)next)
            continue;
        while (times->cores.count <= (size_t)line.core) {
            if (!vec_add(&times->cores))
                return sonde_error_no_memory();
        }
        while (next < (size_t)line.core)
            times->cores.items[next++].online = false;
        struct cpu_core *core = &times->cores.items[next++];
        // What a core brings along when it comes online did not happen in this interval.
        if (!advance(core, line.ticks) || (!core->online && !is_first))
            core->previous = core->now;
        core->online = true;
        add_change(&times->now, core);
    }
    if (!next)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "/proc/stat lists no CPU; mount a real procfs on /proc");
    while (next < times->cores.count)
        times->cores.items[next++].online = false;
    return NULL;
}

void cpu_times_deinit(struct cpu_times *times)
{
    vec_deinit(&times->cores);
}
