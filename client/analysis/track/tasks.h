// Processes and threads. An ipid or itid is a row of their table; a pid or tid that is used again gets a new row.
// Lookups answer for the present moment of the import, so call them in time order, from the sorter.
#pragma once

#include "client/analysis/trace.h"
#include "common/map.h"

enum {
    PROCESS_PID = 2,
    PROCESS_NAME,
    PROCESS_START_TS,
    PROCESS_SWITCH_COUNT,
    PROCESS_THREAD_COUNT,
    PROCESS_SLICE_COUNT,
    PROCESS_MEM_COUNT,
};

enum {
    THREAD_TID = 2,
    THREAD_NAME,
    THREAD_START_TS,
    THREAD_END_TS,
    THREAD_IPID,
    THREAD_IS_MAIN,
    THREAD_SWITCH_COUNT,
};

struct process_facts {
    row_id main_thread;
    int64_t identity; // The start time that it was polled with, or 0.
    bool named;       // By more than its main thread's name.
};

struct thread_facts {
    int64_t pid; // 0 if unknown.
    string_id name;
    uint32_t switches;
    bool has_slices, dead;
};

// Row 0 of both tables is number 0, the kernel's idle task.
struct tasks {
    struct table processes, threads;
    struct map by_pid, by_tid;
    VEC(struct process_facts) process_facts;
    VEC(struct thread_facts) thread_facts;
};

// These find or add. `pid` may be 0 for a thread whose process is not known.
row_id tasks_process(struct trace *trace, int64_t pid);
row_id tasks_thread(struct trace *trace, int64_t tid, int64_t pid);
row_id tasks_main_thread(struct trace *trace, row_id ipid);

// The same where the start time is known (0 if not): another start means another process.
row_id tasks_process_started(struct trace *trace, int64_t pid, int64_t start_ts);

// For a record that sums up the time before it, and so may come after its thread's death.
row_id tasks_past_thread(struct trace *trace, int64_t tid, int64_t pid);

// NO_ROW if it was never seen.
row_id tasks_find_thread(const struct trace *trace, int64_t tid);

// A thread that tasks_thread() will not find, for formats whose tids are unique only within a process.
row_id tasks_add_local_thread(struct trace *trace, int64_t tid, row_id ipid);

// A fork or clone: whoever had that number before is gone.
row_id tasks_thread_born(struct trace *trace, int64_t ts, int64_t tid, int64_t pid);

// A thread still runs for a moment after it has exited. Once it is dead, its tid means a new thread.
void tasks_thread_exited(struct trace *trace, int64_t ts, row_id itid);
void tasks_thread_dead(struct trace *trace, int64_t ts, row_id itid);

// The last name wins, and 0 changes nothing. A process without a name of its own has its main thread's.
void tasks_name_thread(struct trace *trace, row_id itid, string_id name);
void tasks_name_process(struct trace *trace, row_id ipid, string_id name);

// For a name that is only a fallback: of the thread with that number, and of the process if it has no such thread.
void tasks_name_if_unnamed(struct trace *trace, int64_t id, string_id name);

static inline bool tasks_thread_is_named(const struct trace *trace, row_id itid)
{
    return itid < trace->tasks->thread_facts.count && trace->tasks->thread_facts.items[itid].name;
}

// For the tables' counts.
void tasks_count_switch(struct trace *trace, row_id itid);
void tasks_count_slice(struct trace *trace, row_id itid);

// NO_ROW if it is not known.
static inline row_id tasks_process_of(const struct trace *trace, row_id itid)
{
    return table_get_row(&trace->tasks->threads, itid, THREAD_IPID);
}
