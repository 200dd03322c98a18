#include "plugins/sysevent/processes.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

enum {
    MOST_ANCESTORS = 256 // Reused pids can make a circle.
};

// clang-format off
#define ENDS(name) { "SIG" #name, SIG##name, false }
#define CRASHES(name) { "SIG" #name, SIG##name, true }
static const struct signal_facts {
    const char *name;
    int number;
    bool is_crash;
} signals[] = {
    CRASHES(ABRT), CRASHES(BUS), CRASHES(FPE), CRASHES(ILL), CRASHES(SEGV), CRASHES(SYS), CRASHES(TRAP),
    ENDS(ALRM), ENDS(HUP), ENDS(INT), ENDS(IO), ENDS(KILL), ENDS(PIPE), ENDS(PROF), ENDS(PWR), ENDS(QUIT),
    ENDS(TERM), ENDS(USR1), ENDS(USR2), ENDS(VTALRM), ENDS(XCPU), ENDS(XFSZ),
};
// clang-format on

void processes_deinit(struct processes *processes)
{
    while (processes->all.count)
        processes_remove(processes, processes->all.items[0]);
    vec_deinit(&processes->all);
    map_deinit(&processes->places);
    vec_deinit(&processes->listed);
    triggers_deinit(&processes->triggers);
    buf_deinit(&processes->text);
    close_fd(&processes->proc_fd);
}

struct known_process *processes_find(const struct processes *processes, int32_t pid)
{
    const uint64_t *place = map_find(&processes->places, (uint64_t)pid);
    return place ? processes->all.items[*place] : NULL;
}

struct known_process *processes_add(struct processes *processes, int32_t pid, int32_t ppid, uint64_t time)
{
    struct known_process *process = processes_find(processes, pid);
    if (process)
        processes_remove(processes, process);
    const struct known_process *parent = processes_find(processes, ppid);
    process = malloc(sizeof *process);
    if (!process || !vec_reserve(&processes->all, 1) ||
        !map_put(&processes->places, (uint64_t)pid, processes->all.count)) {
        processes->failed = true;
        free(process);
        return NULL;
    }
    *process = (struct known_process){ pid, ppid, UINT32_MAX, UINT32_MAX, .start_time = time };
    if (parent) {
        process->uid = parent->uid;
        process->effective_uid = parent->effective_uid;
        process->is_followed = parent->is_followed;
        memcpy(process->name, parent->name, sizeof process->name);
    }
    return processes->all.items[processes->all.count++] = process;
}

void processes_remove(struct processes *processes, struct known_process *process)
{
    uint64_t place = *map_find(&processes->places, (uint64_t)process->pid);
    struct known_process *last = processes->all.items[--processes->all.count];
    processes->all.items[place] = last;
    *map_find(&processes->places, (uint64_t)last->pid) = place;
    map_remove(&processes->places, (uint64_t)process->pid);
    vec_deinit(&process->threads);
    free(process);
}

bool processes_read_stat(struct processes *processes, int32_t pid, struct proc_stat *stat)
{
    char path[32];
    snprintf(path, sizeof path, "%d/stat", pid);
    return proc_read(processes->proc_fd, path, &processes->text) && proc_stat_parse(buf_bytes(&processes->text), stat);
}

static bool descends_from_followed(const struct processes *processes, const struct known_process *process)
{
    for (int i = 0; process && i < MOST_ANCESTORS; i++, process = processes_find(processes, process->ppid))
        if (process->is_followed)
            return true;
    return false;
}

void processes_follow_targets(struct processes *processes)
{
    const struct sonde_target *const *targets;
    bool any_new = false;
    for (size_t i = 0, count = processes->host->targets(processes->host, &targets); i < count; i++) {
        struct known_process *process = processes_find(processes, targets[i]->pid);
        if (process && !process->is_followed)
            process->is_followed = any_new = true;
    }
    for (size_t i = 0; any_new && i < processes->all.count; i++)
        processes->all.items[i]->is_followed = descends_from_followed(processes, processes->all.items[i]);
}

static bool is_shown(const struct processes *processes, const struct known_process *process)
{
    const struct sonde_host *host = processes->host;
    bool is_permitted = host->has_system_grant(host) ||
                        (host->may_profile(host, process->uid) && host->may_profile(host, process->effective_uid));
    return is_permitted && (!host->is_targeted(host) || process->is_followed);
}

static bool begin(struct processes *processes, const struct known_process *process, enum event_kind kind, uint64_t time)
{
    if (!is_shown(processes, process) || !event_begin(processes->events, kind, time))
        return false;
    event_number(processes->events, "pid_", process->pid);
    if (process->uid != UINT32_MAX)
        event_number(processes->events, "uid_", process->uid);
    event_number(processes->events, "PPID", process->ppid);
    event_text(processes->events, "PROCESS_NAME", process->name);
    return true;
}

void processes_report(struct processes *processes, const struct known_process *process, enum event_kind kind,
                      uint64_t time)
{
    if (!begin(processes, process, kind, time))
        return;
    if (kind == PROCESS_START)
        event_end(processes->events, "started by %d", process->ppid);
    else
        event_end(processes->events, "runs %s", *process->name ? process->name : "another program");
}

void processes_report_end(struct processes *processes, const struct known_process *process, int status, uint64_t time)
{
    struct events *events = processes->events;
    struct signal_facts fatal = { .number = status != STATUS_UNKNOWN && WIFSIGNALED(status) ? WTERMSIG(status) : 0 };
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        if (signals[i].number == fatal.number)
            fatal = signals[i];
    if (fatal.is_crash && is_shown(processes, process))
        triggers_judge_death(&processes->triggers, &(struct trigger_task){ process->pid, .process = process->name },
                             fatal.number);
    if (!begin(processes, process, fatal.is_crash ? PROCESS_CRASH : PROCESS_EXIT, time))
        return;
    event_number(events, "LIFETIME_MS", (int64_t)((time - MIN(time, process->start_time)) / NS_PER_MS));
    if (fatal.number) {
        event_number(events, "SIGNAL", fatal.number);
        event_text(events, "SIGNAL_NAME", fatal.name);
        event_number(events, "CORE_DUMPED", WCOREDUMP(status) != 0);
        event_end(events, "killed by %s (%d)%s", fatal.name ? fatal.name : "a signal", fatal.number,
                  WCOREDUMP(status) ? ", core dumped" : "");
    } else if (status != STATUS_UNKNOWN) {
        event_number(events, "EXIT_CODE", WEXITSTATUS(status));
        event_end(events, "exited with status %d", WEXITSTATUS(status));
    } else {
        event_end(events, "ended; how is not known");
    }
}
