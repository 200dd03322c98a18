// process-plugin: the list of processes, sample by sample.
#include "client/analysis/module.h"
#include "client/analysis/track/tasks.h"
#include "proto/process.pb-c.h"

struct processes {
    struct trace *trace;
    struct table live;
    int64_t previous; // The last sample's time.
};

DEFINE_TABLE(live_spec, "live_process", { "ts", COLUMN_START }, { "dur" }, { "cpu_time" }, { "process_id" },
             { "process_name", COLUMN_TEXT }, { "parent_process_id" }, { "uid" }, { "user_name", COLUMN_TEXT },
             { "cpu_usage", COLUMN_REAL }, { "pss_info" }, { "thread_num" }, { "disk_writes" }, { "disk_reads" },
             { "ipid" }, { "state", COLUMN_TEXT }, { "rss_kb" }, { "vm_size_kb" }, { "own_cpu_time" });

static void add_process(struct processes *processes, int64_t ts, const Pb__ProcessInfo *process)
{
    struct trace *trace = processes->trace;
    row_id ipid = tasks_process_started(trace, process->pid, (int64_t)process->start_time);
    string_id name = trace_intern_string(trace, process->name);
    tasks_name_process(trace, ipid, name);
    const Pb__CpuInfo *cpu = process->cpuinfo;
    const Pb__DiskioInfo *disk = process->diskinfo;
    // The trace has no user names, and the host's would be another machine's.
    string_id user = trace_intern_format(trace, "%d", (int)process->uid);
    // hiprofiler sends neither this nor a state.
    int64_t own_ms = cpu && *process->state ? (int64_t)cpu->own_cpu_time_ms : NO_VALUE;
    TABLE_ADD(&processes->live, ts, processes->previous == NO_VALUE ? NO_VALUE : ts - processes->previous,
              cpu ? (int64_t)cpu->cpu_time_ms : NO_VALUE, process->pid, name, process->ppid, process->uid, user,
              cpu ? real_cell(cpu->cpu_usage) : NO_VALUE, process->pssinfo ? process->pssinfo->pss_info : NO_VALUE,
              cpu ? cpu->thread_sum : NO_VALUE, disk ? (int64_t)disk->wbytes : NO_VALUE,
              disk ? (int64_t)disk->rbytes : NO_VALUE, ipid, trace_intern_string(trace, process->state),
              nonzero_cell((int64_t)process->rss_kb), nonzero_cell((int64_t)process->vm_size_kb), own_ms);
}

static bool process_decode(void *state, struct delivery *delivery)
{
    struct processes *processes = state;
    AUTO_PB(Pb__ProcessData) data = NULL;
    if (!payload_unpack(processes->trace, delivery->record.payload, &pb__process_data__descriptor, &data))
        return false;
    for (size_t i = 0; i < data->n_processesinfo; i++)
        add_process(processes, delivery->ts, data->processesinfo[i]);
    processes->previous = delivery->ts;
    return true;
}

static void process_init(void *state, struct trace *trace)
{
    struct processes *processes = state;
    processes->trace = trace;
    processes->previous = NO_VALUE;
    trace_add_table(trace, &processes->live, &live_spec);
}

const struct module process_module = {
    .state_size = sizeof(struct processes),
    .init = process_init,
    .plugins = { "process-plugin" },
    .polled = true,
    .decode = process_decode,
};
