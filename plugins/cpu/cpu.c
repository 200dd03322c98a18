// cpu-plugin: the load of the machine and of each core, and the CPU time of the targets and their threads.
#include <stdio.h>

#include "common/clock.h"
#include "common/text.h"
#include "plugins/builtin.h"
#include "plugins/cpu/frequency.h"
#include "plugins/support/counter.h"
#include "plugins/support/cpu_times.h"
#include "plugins/support/process_table.h"
#include "plugins/support/triggers.h"

#define CPUS_PATH "/sys/devices/system/cpu"

// Fields of CpuData that are appended one by one.
enum {
    DATA_THREAD_INFO = 2,
    DATA_PROCESSES = 1000,
};

struct target {
    struct process process;
    uint64_t previous_ms;
    uint64_t judged_ms, judged_at; // Where the interval for triggers began.
    struct map previous_thread_ms; // By thread_key().
};

struct core_report {
    Pb__CpuCoreUsageInfo info;
    Pb__CpuCoreFrequency frequency;
};

struct cpu {
    struct poller poller;
    struct cpu_times times;
    struct cpu_time interval; // The latest one that was at least a tick long.
    struct process_table table;
    struct pid_vec ids;
    struct triggers triggers;
    VEC(struct core_report) cores;
    VEC(Pb__CpuCoreUsageInfo *) core_pointers;
};

static uint64_t own_time_ms(const struct proc_stat *stat)
{
    return ticks_to_ms(stat->utime + stat->stime);
}

// hiprofiler's rule: every core is little but the first of the fastest, and all are if they are alike.
static void mark_big_core(struct cpu *cpu)
{
    struct core_report *fastest = NULL;
    bool alike = true;
    VEC_EACH(core, &cpu->cores) {
        int32_t khz = core->frequency.max_frequency_khz;
        core->info.is_little_core = khz > 0;
        if (!khz)
            continue;
        alike &= !fastest || khz == fastest->frequency.max_frequency_khz;
        if (!fastest || khz > fastest->frequency.max_frequency_khz)
            fastest = core;
    }
    if (!alike)
        fastest->info.is_little_core = false;
}

static struct sonde_error *describe_cores(struct cpu *cpu, Pb__CpuUsageInfo *usage)
{
    cpu->cores.count = cpu->core_pointers.count = 0;
    if (!vec_reserve(&cpu->cores, cpu->times.cores.count) || !vec_reserve(&cpu->core_pointers, cpu->times.cores.count))
        return sonde_error_no_memory();
    AUTO_FD cpus_fd = plugin_open_dir(cpu->poller.host, CPUS_PATH);
    for (size_t number = 0; number < cpu->times.cores.count; number++) {
        const struct cpu_core *core = &cpu->times.cores.items[number];
        if (!core->online)
            continue;
        struct core_report *report = &cpu->cores.items[cpu->cores.count++];
        Pb__CpuCoreUsageInfo *info = cpu->core_pointers.items[cpu->core_pointers.count++] = &report->info;
        pb__cpu_core_usage_info__init(info);
        info->cpu_core = (int32_t)number;
        info->prev_system_cpu_time_ms = (int64_t)ticks_to_ms(core->previous.busy);
        info->prev_system_boot_time_ms = (int64_t)ticks_to_ms(core->previous.all);
        info->system_cpu_time_ms = (int64_t)ticks_to_ms(core->now.busy);
        info->system_boot_time_ms = (int64_t)ticks_to_ms(core->now.all);
        if (cpu_frequency_read(cpus_fd, number, &report->frequency))
            info->frequency = &report->frequency;
    }
    mark_big_core(cpu);
    usage->cores = cpu->core_pointers.items;
    usage->n_cores = cpu->core_pointers.count;
    return NULL;
}

static void describe_loads(struct cpu *cpu, Pb__CpuData *data)
{
    const struct cpu_time *now = &cpu->times.now, *previous = &cpu->times.previous;
    // Two samples within one tick measure nothing, and a load of 0 would be false.
    if (cpu->poller.samples && now->all > previous->all) {
        cpu->interval = (struct cpu_time){
            .user = now->user - previous->user,
            .system = now->system - previous->system,
            .busy = now->busy - previous->busy,
            .all = now->all - previous->all,
        };
    }
    data->user_load = percent_of(cpu->interval.user, cpu->interval.all);
    data->sys_load = percent_of(cpu->interval.system, cpu->interval.all);
    data->total_load = percent_of(cpu->interval.busy, cpu->interval.all);
}

static struct sonde_error *put_system(struct cpu *cpu, Pb__SampleTimeStamp *stamp)
{
    Pb__CpuUsageInfo usage = PB__CPU_USAGE_INFO__INIT;
    usage.timestamp = stamp;
    usage.prev_system_cpu_time_ms = (int64_t)ticks_to_ms(cpu->times.previous.busy);
    usage.prev_system_boot_time_ms = (int64_t)ticks_to_ms(cpu->times.previous.all);
    usage.system_cpu_time_ms = (int64_t)ticks_to_ms(cpu->times.now.busy);
    usage.system_boot_time_ms = (int64_t)ticks_to_ms(cpu->times.now.all);
    if (cpu->table.processes.count) {
        const struct target *first = (struct target *)cpu->table.processes.items[0];
        usage.prev_process_cpu_time_ms = (int64_t)first->previous_ms;
        usage.process_cpu_time_ms = (int64_t)own_time_ms(&first->process.stat);
    }
    TRY(describe_cores(cpu, &usage));

    Pb__CpuData data = PB__CPU_DATA__INIT;
    data.cpu_usage_info = &usage;
    describe_loads(cpu, &data);
    const Pb__CpuConfig *config = cpu->poller.config;
    if (config->report_process_info && proc_list_ids(cpu->poller.proc_fd, ".", &cpu->ids))
        data.process_num = (int64_t)cpu->ids.count;
    message_pack(&data.base, &cpu->poller.out);
    return NULL;
}

static Pb__ThreadState thread_state(char letter)
{
    switch (letter) {
    case 'R':
        return PB__THREAD_STATE__THREAD_RUNNING;
    case 'S':
    case 'I':
        return PB__THREAD_STATE__THREAD_SLEEPING;
    case 'T':
    case 't':
        return PB__THREAD_STATE__THREAD_STOPPED;
    case 'D':
        return PB__THREAD_STATE__THREAD_WAITING;
    default:
        return PB__THREAD_STATE__THREAD_UNSPECIFIED;
    }
}

// Thread ids are reused too.
static uint64_t thread_key(const struct proc_stat *thread)
{
    return thread->start_ticks << 32 | (uint32_t)thread->pid;
}

static void put_thread(struct cpu *cpu, const struct target *target, const struct proc_stat *thread,
                       Pb__SampleTimeStamp *stamp)
{
    const uint64_t *previous_ms = map_find(&target->previous_thread_ms, thread_key(thread));
    char name[sizeof thread->comm] = "";
    if (!process_is_held(&target->process))
        proc_copy_text(name, sizeof name, bytes_of_string(thread->comm));
    Pb__ThreadInfo info = PB__THREAD_INFO__INIT;
    info.pid = target->process.stat.pid;
    info.tid = thread->pid;
    info.start_time = proc_ticks_to_ns(thread->start_ticks);
    info.thread_name = name;
    info.thread_state = thread_state(thread->state);
    info.prev_thread_cpu_time_ms = previous_ms ? (int64_t)*previous_ms : 0;
    info.thread_cpu_time_ms = (int64_t)own_time_ms(thread);
    info.timestamp = stamp;
    message_put(&cpu->poller.out, DATA_THREAD_INFO, &info.base);
}

static struct sonde_error *put_threads(struct cpu *cpu, struct target *target, Pb__SampleTimeStamp *stamp)
{
    int process_fd = target->process.target->proc_fd;
    if (!proc_list_ids(process_fd, "task", &cpu->ids))
        return NULL;
    SCOPED(map) thread_ms = { 0 };
    VEC_EACH(tid, &cpu->ids) {
        char path[32];
        snprintf(path, sizeof path, "task/%d/stat", *tid);
        struct proc_stat thread;
        if (!proc_stat_read(process_fd, path, &thread))
            continue;
        if (!map_put(&thread_ms, thread_key(&thread), own_time_ms(&thread)))
            return sonde_error_no_memory();
        TRY(poller_split(&cpu->poller));
        put_thread(cpu, target, &thread, stamp);
    }
    map_deinit(&target->previous_thread_ms);
    target->previous_thread_ms = thread_ms;
    thread_ms = (struct map){ 0 };
    return NULL;
}

static void put_target(struct cpu *cpu, struct target *target)
{
    const struct proc_stat *stat = &target->process.stat;
    Pb__ProcessCpuInfo info = PB__PROCESS_CPU_INFO__INIT;
    info.pid = stat->pid;
    info.name = target->process.name;
    info.start_time = target->process.start_time;
    info.cpu_time_ms = target->previous_ms = own_time_ms(stat);
    info.children_cpu_time_ms = ticks_to_ms(stat->cutime + stat->cstime);
    info.user_time_ms = ticks_to_ms(stat->utime);
    message_put(&cpu->poller.out, DATA_PROCESSES, &info.base);
}

static const char *const judged_counters[] = { "cpu.load", NULL };

// CPU time comes in ticks, so a load over the short interval up to a flush would be noise.
static void judge(struct cpu *cpu, struct target *target, uint64_t now)
{
    const struct process *process = &target->process;
    uint64_t ms = own_time_ms(&process->stat), interval = now - target->judged_at;
    if (process_is_held(process) || process_has_exited(process) || interval < cpu->poller.host->interval_ns / 2)
        return;
    uint64_t percent = 100 * NS_PER_MS * (ms - MIN(ms, target->judged_ms)) / interval;
    if (target->judged_at)
        triggers_sample(&cpu->triggers, RULE_COUNTER, judged_counters[0],
                        &(struct trigger_task){ process->stat.pid, .process = process->name }, (double)percent);
    target->judged_ms = ms;
    target->judged_at = now;
}

static struct sonde_error *cpu_sample(struct poller *poller)
{
    struct cpu *cpu = (struct cpu *)poller;
    const Pb__CpuConfig *config = poller->config;
    uint64_t now = clock_read(CLOCK_MONOTONIC);
    Pb__SampleTimeStamp stamp = PB__SAMPLE_TIME_STAMP__INIT;
    stamp.tv_sec = now / NS_PER_S;
    stamp.tv_nsec = now % NS_PER_S;

    TRY(process_table_update(&cpu->table, poller));
    struct bytes stat;
    TRY(poller_read(poller, "stat", &stat));
    TRY(cpu_times_update(&cpu->times, stat));
    TRY(put_system(cpu, &stamp));
    VEC_EACH(process, &cpu->table.processes) {
        put_target(cpu, (struct target *)*process);
        judge(cpu, (struct target *)*process, now);
        if (!config->skip_thread_cpu_info)
            TRY(put_threads(cpu, (struct target *)*process, &stamp));
    }
    return NULL;
}

static void forget_target(struct process *process)
{
    map_deinit(&((struct target *)process)->previous_thread_ms);
}

static int cpu_configure(struct poller *poller)
{
    struct cpu *cpu = (struct cpu *)poller;
    const Pb__CpuConfig *config = poller->config;
    cpu->table = (struct process_table){ .entry_size = sizeof(struct target), .forget = forget_target };
    int status = poller_probe(poller->host, "stat");
    if (status || (status = poller_authorize(poller, &config->pid, 1)) || !poller->host->is_targeted(poller->host))
        return status;
    cpu->triggers.counters = judged_counters;
    return plugin_status(poller->host, triggers_init(&cpu->triggers, poller->host, TRIGGER_ON(RULE_COUNTER)));
}

static void cpu_deinit(struct poller *poller)
{
    struct cpu *cpu = (struct cpu *)poller;
    cpu_times_deinit(&cpu->times);
    process_table_deinit(&cpu->table);
    triggers_deinit(&cpu->triggers);
    vec_deinit(&cpu->ids);
    vec_deinit(&cpu->cores);
    vec_deinit(&cpu->core_pointers);
}

static int cpu_prepare(const struct sonde_host *host, const void *config, size_t size, void **state)
{
    static const struct poller_type type = {
        .size = sizeof(struct cpu),
        .config = &pb__cpu_config__descriptor,
        .configure = cpu_configure,
        .sample = cpu_sample,
        .deinit = cpu_deinit,
    };
    return poller_prepare(&type, host, config, size, state);
}

static int cpu_probe(const struct sonde_host *host)
{
    AUTO_FD cpus_fd = plugin_open_dir(host, CPUS_PATH);
    if (!cpu_frequency_read(cpus_fd, 0, &(Pb__CpuCoreFrequency){ 0 }))
        host->note(host, "no core frequencies: they need a cpufreq driver, which virtual machines seldom have");
    return poller_probe(host, "stat");
}

const struct sonde_plugin cpu_plugin = {
    PLUGIN_BUILTIN("cpu-plugin"),
    .summary = "Load and frequency of each core; CPU time of processes and threads",
    .probe = cpu_probe,
    .prepare = cpu_prepare,
    POLLER_VERBS,
};
