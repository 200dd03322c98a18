// The processes and threads as they were at the time of the record that is being read.
//
// Running out of memory is sticky: lookups then give NULL, and `failed` is set.
#pragma once

#include "plugins/perf/modules.h"
#include "plugins/perf/record.h"

struct perf_tasks {
    const struct sonde_host *host;
    bool is_whole_system;
    struct modules modules;
    VEC(struct process *) processes;
    struct map by_pid, by_tid;
    uint64_t lost_at; // When records were last lost, among which there may have been mappings.
    uint64_t swept_at;
    bool failed;
};

void perf_tasks_init(struct perf_tasks *tasks, const struct sonde_host *host, bool whole_system);
void perf_tasks_deinit(struct perf_tasks *tasks);

// These two take what they do not know yet from /proc.
struct process *perf_tasks_process(struct perf_tasks *tasks, int32_t pid);
struct thread *perf_tasks_thread(struct perf_tasks *tasks, int32_t pid, int32_t tid);

// NULL if it is not known.
struct process *perf_tasks_find_process(const struct perf_tasks *tasks, int32_t pid);
struct thread *perf_tasks_find_thread(const struct perf_tasks *tasks, int32_t tid);

// For a pid that has come to mean another process without a fork that was seen.
void perf_tasks_forget_pid(struct perf_tasks *tasks, int32_t pid);

// Takes in a fork, an exit, a new name or a mapping, and ignores any other record. False if it is malformed.
bool perf_tasks_apply(struct perf_tasks *tasks, const struct record_origin *record, uint64_t time);

// Call it before a process's sample at `time` is used: false if the client may no longer see that process.
bool perf_tasks_admit(struct perf_tasks *tasks, struct process *process, uint64_t time);

uint32_t thread_define(struct thread *thread, struct stack_table *table);

// Forgets threads that have exited, and the processes and modules that nothing uses any more.
void perf_tasks_sweep(struct perf_tasks *tasks, uint64_t now);
