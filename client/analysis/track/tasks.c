#include "client/analysis/track/tasks.h"

#include "client/analysis/module.h"

static struct thread_facts *thread_facts(const struct trace *trace, row_id itid)
{
    return itid < trace->tasks->thread_facts.count ? &trace->tasks->thread_facts.items[itid] : NULL;
}

static struct process_facts *process_facts(const struct trace *trace, row_id ipid)
{
    return ipid < trace->tasks->process_facts.count ? &trace->tasks->process_facts.items[ipid] : NULL;
}

static int64_t thread_switches(const struct table *table, row_id itid)
{
    return thread_facts(table->trace, itid)->switches;
}

DEFINE_TABLE(process_spec, "process", { "id", COLUMN_ROW }, { "ipid", COLUMN_ROW }, { "pid" }, { "name", COLUMN_TEXT },
             { "start_ts" }, { "switch_count" }, { "thread_count" }, { "slice_count" }, { "mem_count" });
DEFINE_TABLE(thread_spec, "thread", { "id", COLUMN_ROW }, { "itid", COLUMN_ROW }, { "tid" }, { "name", COLUMN_TEXT },
             { "start_ts" }, { "end_ts" }, { "ipid" }, { "is_main_thread" },
             { "switch_count", .compute = thread_switches });

static const char views[] =
    "CREATE VIEW threads AS SELECT t.itid, t.tid, t.name AS thread, t.ipid, p.pid, p.name AS process,"
    " t.is_main_thread, t.start_ts, t.end_ts FROM thread t LEFT JOIN process p ON p.id = t.ipid;";

static void count_in_process(struct trace *trace, row_id ipid, unsigned column, bool counts)
{
    struct table *processes = &trace->tasks->processes;
    if (counts && table_has(processes, ipid))
        table_set(processes, ipid, column, table_get(processes, ipid, column) + 1);
}

row_id tasks_process(struct trace *trace, int64_t pid)
{
    struct tasks *tasks = trace->tasks;
    const uint64_t *known = map_find(&tasks->by_pid, (uint64_t)pid);
    if (known)
        return (row_id)*known;
    if (!vec_push(&tasks->process_facts, (struct process_facts){ .main_thread = NO_ROW }) ||
        !map_put(&tasks->by_pid, (uint64_t)pid, tasks->processes.count)) {
        trace->failed = true;
        return NO_ROW;
    }
    return TABLE_ADD(&tasks->processes, pid, 0, NO_VALUE, 0, 0, 0, 0);
}

row_id tasks_process_started(struct trace *trace, int64_t pid, int64_t start_ts)
{
    struct tasks *tasks = trace->tasks;
    row_id ipid = tasks_process(trace, pid);
    struct process_facts *facts = process_facts(trace, ipid);
    if (!facts || !start_ts || !pid || facts->identity == start_ts)
        return ipid;
    if (facts->identity) {
        map_remove(&tasks->by_pid, (uint64_t)pid);
        map_remove(&tasks->by_tid, (uint64_t)pid);
        if (!(facts = process_facts(trace, ipid = tasks_process(trace, pid))))
            return NO_ROW;
    }
    facts->identity = start_ts;
    if (table_get(&tasks->processes, ipid, PROCESS_START_TS) == NO_VALUE)
        table_set(&tasks->processes, ipid, PROCESS_START_TS, start_ts);
    return ipid;
}

static void pass_name_to_process(struct trace *trace, row_id itid)
{
    row_id ipid = tasks_process_of(trace, itid);
    const struct process_facts *process = process_facts(trace, ipid);
    if (process && process->main_thread == itid && !process->named)
        table_set(&trace->tasks->processes, ipid, PROCESS_NAME, thread_facts(trace, itid)->name);
}

static void join_process(struct trace *trace, row_id itid, row_id ipid)
{
    struct tasks *tasks = trace->tasks;
    struct thread_facts *thread = thread_facts(trace, itid);
    if (!thread || !process_facts(trace, ipid))
        return;
    thread->pid = table_get(&tasks->processes, ipid, PROCESS_PID);
    bool is_main = thread->pid == table_get(&tasks->threads, itid, THREAD_TID);
    table_set(&tasks->threads, itid, THREAD_IPID, ipid);
    table_set(&tasks->threads, itid, THREAD_IS_MAIN, is_main);
    count_in_process(trace, ipid, PROCESS_THREAD_COUNT, true);
    count_in_process(trace, ipid, PROCESS_SWITCH_COUNT, thread->switches);
    count_in_process(trace, ipid, PROCESS_SLICE_COUNT, thread->has_slices);
    if (!is_main)
        return;
    process_facts(trace, ipid)->main_thread = itid;
    pass_name_to_process(trace, itid);
    if (table_get(&tasks->processes, ipid, PROCESS_START_TS) == NO_VALUE)
        table_set(&tasks->processes, ipid, PROCESS_START_TS, table_get(&tasks->threads, itid, THREAD_START_TS));
}

row_id tasks_add_local_thread(struct trace *trace, int64_t tid, row_id ipid)
{
    if (!vec_add(&trace->tasks->thread_facts)) {
        trace->failed = true;
        return NO_ROW;
    }
    row_id itid = TABLE_ADD(&trace->tasks->threads, tid);
    join_process(trace, itid, ipid);
    return itid;
}

static row_id add_thread(struct trace *trace, int64_t tid)
{
    row_id itid = tasks_add_local_thread(trace, tid, NO_ROW);
    trace->failed |= !map_put(&trace->tasks->by_tid, (uint64_t)tid, itid);
    return itid;
}

row_id tasks_find_thread(const struct trace *trace, int64_t tid)
{
    const uint64_t *known = map_find(&trace->tasks->by_tid, (uint64_t)tid);
    return known ? (row_id)*known : NO_ROW;
}

row_id tasks_thread(struct trace *trace, int64_t tid, int64_t pid)
{
    if (!tid)
        return 0;
    row_id itid = tasks_find_thread(trace, tid);
    const struct thread_facts *facts = thread_facts(trace, itid);
    if (LIKELY(facts && !facts->dead && (!pid || facts->pid == pid)))
        return itid;
    if (facts && facts->dead)
        map_remove(&trace->tasks->by_pid, (uint64_t)tid);
    if (!facts || facts->dead || facts->pid)
        itid = add_thread(trace, tid);
    if (pid)
        join_process(trace, itid, tasks_process(trace, pid));
    return itid;
}

row_id tasks_past_thread(struct trace *trace, int64_t tid, int64_t pid)
{
    row_id itid = tasks_find_thread(trace, tid);
    const struct thread_facts *facts = thread_facts(trace, itid);
    if (!facts || !facts->dead || (facts->pid && facts->pid != pid))
        return tasks_thread(trace, tid, pid);
    if (!facts->pid && pid)
        join_process(trace, itid, tasks_process(trace, pid));
    return itid;
}

row_id tasks_main_thread(struct trace *trace, row_id ipid)
{
    const struct process_facts *process = process_facts(trace, ipid);
    if (!process || process->main_thread != NO_ROW)
        return process ? process->main_thread : NO_ROW;
    int64_t pid = table_get(&trace->tasks->processes, ipid, PROCESS_PID);
    return tasks_thread(trace, pid, pid);
}

row_id tasks_thread_born(struct trace *trace, int64_t ts, int64_t tid, int64_t pid)
{
    struct tasks *tasks = trace->tasks;
    row_id itid = tasks_find_thread(trace, tid);
    const struct thread_facts *facts = thread_facts(trace, itid);
    // The kernel announces one birth twice: task_newtask, then sched_process_fork.
    bool announced = facts && !facts->switches && !facts->dead &&
                     table_get(&tasks->threads, itid, THREAD_START_TS) != NO_VALUE &&
                     table_get(&tasks->threads, itid, THREAD_END_TS) == NO_VALUE;
    if (tid && !announced) {
        map_remove(&tasks->by_pid, (uint64_t)tid);
        table_set(&tasks->threads, add_thread(trace, tid), THREAD_START_TS, ts);
    }
    return tasks_thread(trace, tid, pid);
}

void tasks_thread_exited(struct trace *trace, int64_t ts, row_id itid)
{
    if (itid && table_get(&trace->tasks->threads, itid, THREAD_END_TS) == NO_VALUE)
        table_set(&trace->tasks->threads, itid, THREAD_END_TS, ts);
}

void tasks_thread_dead(struct trace *trace, int64_t ts, row_id itid)
{
    tasks_thread_exited(trace, ts, itid);
    if (itid && thread_facts(trace, itid))
        thread_facts(trace, itid)->dead = true;
}

void tasks_name_thread(struct trace *trace, row_id itid, string_id name)
{
    struct thread_facts *facts = thread_facts(trace, itid);
    if (!name || !facts || facts->name == name)
        return;
    facts->name = name;
    table_set(&trace->tasks->threads, itid, THREAD_NAME, name);
    pass_name_to_process(trace, itid);
}

void tasks_name_process(struct trace *trace, row_id ipid, string_id name)
{
    if (!name || !process_facts(trace, ipid))
        return;
    process_facts(trace, ipid)->named = true;
    table_set(&trace->tasks->processes, ipid, PROCESS_NAME, name);
}

void tasks_name_if_unnamed(struct trace *trace, int64_t id, string_id name)
{
    row_id itid = tasks_find_thread(trace, id);
    if (!tasks_thread_is_named(trace, itid))
        tasks_name_thread(trace, itid, name);
    const uint64_t *ipid = map_find(&trace->tasks->by_pid, (uint64_t)id);
    if (ipid && !table_get_text(&trace->tasks->processes, (row_id)*ipid, PROCESS_NAME))
        table_set(&trace->tasks->processes, (row_id)*ipid, PROCESS_NAME, name);
}

void tasks_count_switch(struct trace *trace, row_id itid)
{
    struct thread_facts *facts = thread_facts(trace, itid);
    if (facts && !facts->switches++)
        count_in_process(trace, tasks_process_of(trace, itid), PROCESS_SWITCH_COUNT, true);
}

void tasks_count_slice(struct trace *trace, row_id itid)
{
    struct thread_facts *facts = thread_facts(trace, itid);
    if (facts && !facts->has_slices) {
        facts->has_slices = true;
        count_in_process(trace, tasks_process_of(trace, itid), PROCESS_SLICE_COUNT, true);
    }
}

static void tasks_init(void *state, struct trace *trace)
{
    struct tasks *tasks = trace->tasks = state;
    trace_add_table(trace, &tasks->processes, &process_spec);
    trace_add_table(trace, &tasks->threads, &thread_spec);
    join_process(trace, add_thread(trace, 0), tasks_process(trace, 0));
}

static void tasks_deinit(void *state)
{
    struct tasks *tasks = state;
    map_deinit(&tasks->by_pid);
    map_deinit(&tasks->by_tid);
    vec_deinit(&tasks->process_facts);
    vec_deinit(&tasks->thread_facts);
}

const struct module tasks_module = { sizeof(struct tasks), tasks_init, tasks_deinit, views };
