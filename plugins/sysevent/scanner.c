#include "plugins/sysevent/scanner.h"

#include <stdio.h>

// Old processes that are not followed are only looked for in the list, which keeps a scan cheap.
#define YOUTH (2 * NS_PER_S)

static bool is_zombie(const struct proc_stat *stat)
{
    return stat->state == 'Z' && stat->threads <= 1;
}

// From the `stat` file that was read last. The kernel shows 0 there to those who may not trace the process.
static int status_of_zombie(const struct processes *processes, const struct known_process *process)
{
    enum {
        STATE_FIELD = 3,
        STATUS_FIELD = 52
    };
    struct bytes text = buf_bytes(&processes->text), word;
    const uint8_t *name_end = memrchr(text.data, ')', text.size);
    text = (struct bytes){ name_end + 1, text.size - (size_t)(name_end + 1 - text.data) };
    for (int field = STATE_FIELD; field < STATUS_FIELD; field++)
        proc_next_word(&text, &word);
    uint64_t status;
    bool may_trace = geteuid() == 0 || (process->uid == geteuid() && process->effective_uid == geteuid());
    return proc_next_number(&text, &status) && (status || may_trace) ? (int)(status & UINT16_MAX) : STATUS_UNKNOWN;
}

static void read_owner(struct processes *processes, struct known_process *process)
{
    char path[32];
    snprintf(path, sizeof path, "%d/status", process->pid);
    struct bytes line;
    uint64_t uids[2];
    SCOPED(buf) text = { 0 };
    if (proc_read(processes->proc_fd, path, &text) && proc_value(buf_bytes(&text), "Uid", &line) &&
        proc_next_numbers(&line, uids, COUNT_OF(uids)) == COUNT_OF(uids)) {
        process->uid = (uint32_t)uids[0];
        process->effective_uid = (uint32_t)uids[1];
    }
}

static void read_threads(struct processes *processes, struct known_process *process, const struct proc_stat *stat)
{
    char path[32];
    snprintf(path, sizeof path, "%d/task", process->pid);
    proc_list_ids(processes->proc_fd, path, &process->threads);
    for (size_t i = 0; stat->state == 'Z' && i < process->threads.count; i++)
        if (process->threads.items[i] == process->pid)
            vec_remove(&process->threads, i);
}

static void visit(struct processes *processes, int32_t pid, enum scan scan, uint64_t now)
{
    struct known_process *process = processes_find(processes, pid);
    struct proc_stat stat;
    if ((scan == SCAN_CHANGES && process && !process->is_followed && process->start_time + YOUTH < now) ||
        !processes_read_stat(processes, pid, &stat))
        return;
    uint64_t start_time = proc_ticks_to_ns(stat.start_ticks);
    if (scan == SCAN_CHANGES && process && process->start_time != start_time) {
        if (!process->has_ended)
            processes_report_end(processes, process, STATUS_UNKNOWN, now);
        process = NULL;
    }
    bool is_new = !process;
    if (is_new && !(process = processes_add(processes, pid, stat.ppid, start_time)))
        return;
    bool has_forked_only = stat.flags & PROC_FLAG_FORKED_NO_EXEC;
    bool has_run_exec = (is_new || process->awaits_exec) && !has_forked_only;
    process->awaits_exec = has_forked_only;
    snprintf(process->name, sizeof process->name, "%s", stat.comm);
    read_owner(processes, process);
    if (scan != SCAN_CHANGES) {
        read_threads(processes, process, &stat);
        process->has_ended = is_zombie(&stat);
        return;
    }
    if (is_new)
        processes_report(processes, process, PROCESS_START, start_time);
    if (has_run_exec)
        processes_report(processes, process, PROCESS_EXEC, now);
    if (is_zombie(&stat) && !process->has_ended) {
        process->has_ended = true;
        processes_report_end(processes, process, status_of_zombie(processes, process), now);
    }
}

static int compare_pids(const void *a, const void *b)
{
    return *(const int32_t *)a - *(const int32_t *)b;
}

void scan_processes(struct processes *processes, enum scan scan)
{
    struct pid_vec *listed = &processes->listed;
    if (!proc_list_ids(processes->proc_fd, ".", listed) || !listed->count)
        return;
    uint64_t now = clock_boottime();
    VEC_EACH(pid, listed)
        visit(processes, *pid, scan, now);
    for (size_t i = processes->all.count; i-- > 0;) {
        struct known_process *process = processes->all.items[i];
        if (bsearch(&process->pid, listed->items, listed->count, sizeof *listed->items, compare_pids))
            continue;
        if (scan == SCAN_CHANGES && !process->has_ended)
            processes_report_end(processes, process, STATUS_UNKNOWN, now);
        processes_remove(processes, process);
    }
}
