// A ProgramThread (agent.proto) on its way through the sorter, since tasks are looked up in time order.
#pragma once

#include "client/analysis/track/tasks.h"
#include "proto/agent.pb-c.h"

struct program_thread {
    int32_t pid, tid;
    int64_t process_start;
    string_id name, process_name;
};

// `thread` may be NULL.
static inline struct program_thread program_thread_of(struct trace *trace, const Pb__ProgramThread *thread)
{
    if (!thread)
        return (struct program_thread){ 0 };
    return (struct program_thread){ thread->pid, thread->tid, (int64_t)MIN(thread->process_start_time, TIME_LIMIT),
                                    trace_intern_string(trace, thread->name),
                                    trace_intern_string(trace, thread->process_name) };
}

// NO_ROW for none.
static inline row_id program_thread_itid(struct trace *trace, const struct program_thread *thread)
{
    if (thread->pid <= 0 || thread->tid <= 0)
        return NO_ROW;
    row_id ipid = tasks_process_started(trace, thread->pid, thread->process_start);
    row_id itid = tasks_past_thread(trace, thread->tid, thread->pid);
    tasks_name_thread(trace, itid, thread->name);
    tasks_name_process(trace, ipid, thread->process_name);
    return itid;
}
