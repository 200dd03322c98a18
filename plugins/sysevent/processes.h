// The domain PROCESS: every process of the device, so that its name and owner are still known when it has gone.
// The connector keeps the table up to date or, where there is none, scans of /proc.
#pragma once

#include "common/map.h"
#include "common/procfs.h"
#include "plugins/support/triggers.h"
#include "plugins/sysevent/events.h"

enum {
    STATUS_UNKNOWN = -1
};

struct known_process {
    int32_t pid, ppid;
    uint32_t uid, effective_uid;
    char name[64];          // Empty if it was gone too soon to be read.
    uint64_t start_time;    // BOOTTIME
    struct pid_vec threads; // The live ones. Only for the connector.
    bool is_followed;       // A target, or a descendant of one.
    bool awaits_exec;       // Only for scans.
    bool has_ended;         // A zombie, which has been reported.
};

struct processes {
    const struct sonde_host *host;
    struct events *events;
    int proc_fd;
    VEC(struct known_process *) all;
    struct map places; // In `all`, by pid.
    struct pid_vec listed;
    struct buf text;
    struct triggers triggers;
    bool failed; // Memory has run out.
};

void processes_deinit(struct processes *processes);

struct known_process *processes_find(const struct processes *processes, int32_t pid);

// Replaces whoever had that pid. It starts as a copy of its parent. NULL without memory.
struct known_process *processes_add(struct processes *processes, int32_t pid, int32_t ppid, uint64_t time);
void processes_remove(struct processes *processes, struct known_process *process);

// False if it is gone.
bool processes_read_stat(struct processes *processes, int32_t pid, struct proc_stat *stat);

// Marks the session's targets and their descendants.
void processes_follow_targets(struct processes *processes);

// These leave out processes that the session is not about, or that its client may not see.
void processes_report(struct processes *processes, const struct known_process *process, enum event_kind kind,
                      uint64_t time);
void processes_report_end(struct processes *processes, const struct known_process *process, int status, uint64_t time);
