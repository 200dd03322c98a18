// The processes that a polled plugin follows from one sample to the next: its targets, and if it wishes all others.
//
// Most processes sleep through most intervals, so the table says which have run, and a plugin keeps what it read of
// the rest in the space behind each `struct process`.
#pragma once

#include "common/map.h"
#include "plugins/support/poller.h"

// What can change unnoticed is read again after this many samples at the latest.
enum {
    PROCESS_REFRESH_SAMPLES = 10
};

struct process {
    struct proc_stat stat;             // Of this sample.
    uint64_t start_time;               // BOOTTIME nanoseconds.
    const struct sonde_target *target; // NULL unless it is one.
    uint32_t uid;
    char name[256]; // Valid UTF-8. Empty while it is held.
    bool has_run;   // It may have run since the previous sample. Always true when it is new, or a target.
    bool is_due;    // Everything should be read afresh: it is new, a target, another program now, or it is its turn.
    bool can_wait;  // For the plugin to set: with `skips_idle`, it is looked at only in its turn.

    // The table's own.
    uint64_t first_sample, last_sample;
    uint64_t cpu_clock;
    int stat_fd;      // Or -1.
    int32_t stand_in; // A live thread, if the main one has exited.
    bool is_name_stale;
};

VEC_TYPE(process_vec, struct process *)

// Set the first four members and leave the rest zero.
struct process_table {
    size_t entry_size;                       // Of a struct that starts with `struct process`. It starts out zero.
    void (*forget)(struct process *process); // Releases the rest of that struct. Optional.
    bool everyone;                           // Not only the targets.
    bool skips_idle; // Keeps the `stat` of one that has not run, whose memory and parent may then be out of date.

    struct process_vec processes; // After an update: the targets in their order, then the others by pid.

    struct process_vec previous;
    struct map by_pid;
    struct pid_vec pids;  // Some may have exited.
    int64_t last_pids[2]; // The newest id at each of the last two samples, or 0.
    bool has_cpu_clocks;
    unsigned kept_file_limit;
};

struct sonde_error *process_table_update(struct process_table *table, struct poller *poller);
void process_table_deinit(struct process_table *table);

// Opens one of the files that the kernel guards as it does ptrace, such as io, smaps and fd. Gives -1 unless the
// process is a target or belongs to a user whom the client may profile.
int process_open(const struct poller *poller, const struct process *process, const char *name);

// Reads such a file, or one that anybody may read. `ret` is valid until the poller's next read.
bool process_read(struct poller *poller, const struct process *process, const char *name, struct bytes *ret);
bool process_read_public(struct poller *poller, const struct process *process, const char *name, struct bytes *ret);

// A launched command before exec: its name, memory and descriptors are still those of the program that forked it.
static inline bool process_is_held(const struct process *process)
{
    return process->target && process->target->held;
}

// A zombie. The main thread of a process that lives on without it looks like one too.
static inline bool process_has_exited(const struct process *process)
{
    return process->stat.state == 'Z' && process->stat.threads <= 1;
}

// Calls `visit` with the start of what each open descriptor links to. False if they cannot be listed.
bool process_each_fd(const struct poller *poller, const struct process *process,
                     void (*visit)(void *context, int32_t fd, const char *link), void *context);
