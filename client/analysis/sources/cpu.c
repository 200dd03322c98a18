// cpu-plugin: the machine's load, each core's load and frequency, and the CPU time of the targets and their threads.
#include "client/analysis/module.h"
#include "client/analysis/track/counters.h"
#include "client/analysis/track/tasks.h"
#include "proto/cpu.pb-c.h"

// A task's last sample.
struct task_time {
    int64_t ts;
    uint64_t ms, start_time;
};

struct cpu {
    struct trace *trace;
    struct table usage;
    int64_t previous; // The last sample's time.
    int32_t configured_pid;
    VEC(struct task_time) processes, threads; // By ipid and itid.
};

DEFINE_TABLE(usage_spec, "cpu_usage", { "ts", COLUMN_START }, { "dur" }, { "total_load", COLUMN_REAL },
             { "user_load", COLUMN_REAL }, { "system_load", COLUMN_REAL }, { "process_num" });

static void add_core(struct trace *trace, int64_t ts, const Pb__CpuCoreUsageInfo *core)
{
    double busy = (double)core->system_cpu_time_ms - (double)core->prev_system_cpu_time_ms;
    double all = (double)core->system_boot_time_ms - (double)core->prev_system_boot_time_ms;
    if (core->prev_system_boot_time_ms && all > 0 && busy >= 0)
        counters_put_real(trace, COUNTER_CPU, (uint32_t)core->cpu_core, "cpu.load", ts, MIN(100 * busy / all, 100));
    if (core->frequency && core->frequency->cur_frequency_khz)
        counters_put(trace, COUNTER_CPU, (uint32_t)core->cpu_core, "cpu.frequency", ts,
                     core->frequency->cur_frequency_khz);
}

// The load is in percent of one core.
static void add_time(struct trace *trace, enum counter_scope scope, row_id owner, struct task_time *last, int64_t ts,
                     uint64_t ms)
{
    if (!last)
        return;
    if (last->ts && ts > last->ts && ms >= last->ms)
        counters_put_real(trace, scope, owner, "cpu.load", ts,
                          100.0 * NS_PER_MS * (double)(ms - last->ms) / (double)(ts - last->ts));
    counters_put(trace, scope, owner, "cpu.time_ms", ts, (int64_t)ms);
    last->ts = ts;
    last->ms = ms;
}

static void add_process(struct cpu *cpu, int64_t ts, const Pb__ProcessCpuInfo *process)
{
    struct trace *trace = cpu->trace;
    row_id ipid = tasks_process_started(trace, process->pid, (int64_t)process->start_time);
    tasks_name_process(trace, ipid, trace_intern_string(trace, process->name));
    add_time(trace, COUNTER_PROCESS, ipid, TRACE_SLOT(trace, &cpu->processes, ipid), ts, process->cpu_time_ms);
    if (process->user_time_ms)
        counters_put(trace, COUNTER_PROCESS, ipid, "cpu.user_time_ms", ts, (int64_t)process->user_time_ms);
    if (process->children_cpu_time_ms)
        counters_put(trace, COUNTER_PROCESS, ipid, "cpu.children_time_ms", ts, (int64_t)process->children_cpu_time_ms);
}

// A zombie is still polled after the scheduler has seen it die, and is no new thread.
static row_id find_thread(const struct cpu *cpu, const Pb__ThreadInfo *thread, int32_t pid)
{
    row_id itid = tasks_find_thread(cpu->trace, thread->tid);
    bool is_same =
        thread->start_time && itid < cpu->threads.count && cpu->threads.items[itid].start_time == thread->start_time;
    return is_same ? itid : tasks_thread(cpu->trace, thread->tid, pid);
}

static void add_thread(struct cpu *cpu, int64_t ts, const Pb__ThreadInfo *thread)
{
    struct trace *trace = cpu->trace;
    int32_t pid = thread->pid ? thread->pid : MAX(cpu->configured_pid, 0);
    row_id itid = find_thread(cpu, thread, pid);
    struct task_time *last = TRACE_SLOT(trace, &cpu->threads, itid);
    if (last && last->start_time && last->start_time != thread->start_time && thread->tid != pid) {
        tasks_thread_dead(trace, last->ts, itid);
        itid = tasks_thread(trace, thread->tid, pid);
        last = TRACE_SLOT(trace, &cpu->threads, itid);
    }
    if (last && !last->start_time && thread->start_time) {
        last->start_time = thread->start_time;
        if (table_get(&trace->tasks->threads, itid, THREAD_START_TS) == NO_VALUE)
            table_set(&trace->tasks->threads, itid, THREAD_START_TS, (int64_t)thread->start_time);
    }
    tasks_name_thread(trace, itid, trace_intern_string(trace, thread->thread_name));
    add_time(trace, COUNTER_THREAD, itid, last, ts, (uint64_t)thread->thread_cpu_time_ms);
}

static bool cpu_decode(void *state, struct delivery *delivery)
{
    struct cpu *cpu = state;
    int64_t ts = delivery->ts;
    AUTO_PB(Pb__CpuData) data = NULL;
    if (!payload_unpack(cpu->trace, delivery->record.payload, &pb__cpu_data__descriptor, &data))
        return false;
    if (cpu->previous != NO_VALUE)
        TABLE_ADD(&cpu->usage, ts, ts - cpu->previous, real_cell(data->total_load), real_cell(data->user_load),
                  real_cell(data->sys_load), data->process_num);
    cpu->previous = ts;
    const Pb__CpuUsageInfo *usage = data->cpu_usage_info;
    for (size_t i = 0; usage && i < usage->n_cores; i++)
        add_core(cpu->trace, ts, usage->cores[i]);
    for (size_t i = 0; i < data->n_processes; i++)
        add_process(cpu, ts, data->processes[i]);
    // hiprofiler has one target, which only its config names.
    if (usage && cpu->configured_pid > 0 && !delivery->source->counted)
        add_process(
            cpu, ts,
            &(Pb__ProcessCpuInfo){ .pid = cpu->configured_pid, .cpu_time_ms = (uint64_t)usage->process_cpu_time_ms });
    for (size_t i = 0; i < data->n_thread_info; i++)
        add_thread(cpu, ts, data->thread_info[i]);
    return true;
}

static bool cpu_configure(void *state, struct bytes encoded)
{
    struct cpu *cpu = state;
    AUTO_PB(Pb__CpuConfig) config = NULL;
    if (!payload_unpack(cpu->trace, encoded, &pb__cpu_config__descriptor, &config))
        return false;
    cpu->configured_pid = config->pid;
    return true;
}

static void cpu_init(void *state, struct trace *trace)
{
    struct cpu *cpu = state;
    cpu->trace = trace;
    cpu->previous = NO_VALUE;
    trace_add_table(trace, &cpu->usage, &usage_spec);
}

static void cpu_deinit(void *state)
{
    struct cpu *cpu = state;
    vec_deinit(&cpu->processes);
    vec_deinit(&cpu->threads);
}

const struct module cpu_module = {
    .state_size = sizeof(struct cpu),
    .init = cpu_init,
    .deinit = cpu_deinit,
    .plugins = { "cpu-plugin" },
    .polled = true,
    .configure = cpu_configure,
    .decode = cpu_decode,
};
