// A sampled process, its threads, and its way into /proc.
#pragma once

#include "common/stack/perf_map.h"
#include "plugins/support/target_files.h"

enum {
    TASK_NAME_SIZE = 64, // Kernel threads' names are longer than the usual 16.
};

struct process {
    int32_t pid;
    int32_t inner_pid;      // In its own pid namespace.
    struct process *parent; // NULL once that is forgotten.
    int32_t parent_pid;
    uint64_t start_time;
    bool is_start_exact; // It is /proc's, and not that of the fork's record.
    char name[TASK_NAME_SIZE];
    struct target_rights rights; // As last seen.
    struct address_space space;
    uint64_t maps_read_at; // When /proc last gave its mappings, or it began afresh.

    uint32_t thread_count;
    uint64_t checked_at; // When it was last found to be the client's to see; 0 after an exec.
    bool is_barred;
    bool is_replaced; // Another process has its pid now.

    struct perf_map jit_names;
    int jit_fd;
    uint64_t jit_offset, jit_read_at;
};

// The addresses of a sample, not yet named.
struct raw_stack {
    VEC(uint64_t) addresses; // Innermost first.
    size_t kernel_depth;
    enum stack_end end;
};

struct thread {
    int32_t tid;
    struct process *process;
    char name[TASK_NAME_SIZE];
    uint64_t start_time;
    uint64_t exited_at; // It may still be sampled for a moment.
    uint32_t tap;       // The only one whose samples count, should two reach it. 0 until its first.
    uint32_t id;        // Its definition.
    bool is_tapped;     // On every CPU: it has its own tap, or its birth was recorded.

    uint64_t off_cpu_since; // 0 while it runs.
    uint32_t off_cpu_from;
    struct raw_stack off_cpu_stack;
};

// Its folder in /proc, or -1 if it is gone. Brings its start time and its rights up to date.
int process_visit(struct process *process);

// Its root folder. If it is gone: that of its nearest living ancestor, or else ours, so check what is found there.
int process_open_root(struct process *process);

// The name of JIT code. The perf map is read on if it was last read before `time`.
struct symbol process_find_jit_name(struct process *process, uint64_t address, uint64_t time);
void process_forget_jit_names(struct process *process);
