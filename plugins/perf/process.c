#include "plugins/perf/process.h"

#include <stdio.h>

#include "common/clock.h"
#include "common/procfs.h"

#define JIT_CHUNK (256 * KIB)
#define MAX_JIT_MAP ((uint64_t)512 * MIB)
// The kernel stamps a new process a little before it reports the fork.
#define LONGEST_FORK NS_PER_S

enum {
    MAX_ANCESTORS = 16,
};

static bool is_same(const struct process *process, uint64_t start_time)
{
    if (process->is_start_exact)
        return start_time == process->start_time;
    return start_time <= process->start_time && process->start_time - start_time < LONGEST_FORK;
}

int process_visit(struct process *process)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d", process->pid);
    AUTO_FD fd = process->is_replaced ? -1 : open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct proc_stat stat;
    if (fd < 0 || !proc_stat_read(fd, "stat", &stat) || !is_same(process, proc_ticks_to_ns(stat.start_ticks)))
        return -1;
    process->start_time = proc_ticks_to_ns(stat.start_ticks);
    process->is_start_exact = true;

    SCOPED(buf) status = { 0 };
    struct bytes pids;
    if (!proc_read(fd, "status", &status) || !target_rights_parse(buf_bytes(&status), &process->rights))
        return -1;
    if (proc_value(buf_bytes(&status), "NSpid", &pids)) {
        for (uint64_t pid; proc_next_number(&pids, &pid);)
            process->inner_pid = (int32_t)pid;
    }
    return take_fd(&fd);
}

int process_open_root(struct process *process)
{
    for (int i = 0; process && i < MAX_ANCESTORS; i++, process = process->parent) {
        AUTO_FD folder = process_visit(process);
        int root = folder < 0 ? -1 : openat(folder, "root", O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (root >= 0)
            return root;
    }
    return open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
}

// Anybody may write into /tmp, and an earlier process may have had this pid.
static bool is_own_map(const struct process *process, const struct stat *status)
{
    uint64_t age = clock_boottime() - process->start_time, now = clock_read(CLOCK_REALTIME);
    int64_t started = (int64_t)(now - age) / (int64_t)NS_PER_S - 1;
    return (status->st_uid == process->rights.uid || status->st_uid == 0) && status->st_mtime >= started;
}

static int open_jit_map(struct process *process)
{
    AUTO_FD root = process_open_root(process);
    char path[32];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", process->inner_pid);
    struct stat status;
    AUTO_FD found = target_file_find(root, &process->rights, path, &status);
    return found >= 0 && is_own_map(process, &status) ? target_file_read(found, &process->rights) : -1;
}

static void read_jit_map(struct process *process)
{
    struct stat status;
    if (process->jit_fd < 0)
        process->jit_fd = open_jit_map(process);
    if (process->jit_fd < 0 || fstat(process->jit_fd, &status) != 0)
        return;
    uint64_t size = MIN((uint64_t)status.st_size, MAX_JIT_MAP);
    if (size < process->jit_offset) { // It was written anew.
        perf_map_deinit(&process->jit_names);
        process->jit_offset = 0;
    }
    AUTO_FREE uint8_t *chunk = size > process->jit_offset ? malloc(JIT_CHUNK) : NULL;
    while (chunk && size > process->jit_offset) {
        ssize_t got = pread(process->jit_fd, chunk, JIT_CHUNK, (off_t)process->jit_offset);
        size_t used = got > 0 ? perf_map_read(&process->jit_names, (struct bytes){ chunk, (size_t)got }) : 0;
        if (!used && got != (ssize_t)JIT_CHUNK)
            break;
        process->jit_offset += used ? used : JIT_CHUNK;
    }
}

struct symbol process_find_jit_name(struct process *process, uint64_t address, uint64_t time)
{
    if (process->jit_read_at < time) {
        process->jit_read_at = clock_boottime();
        read_jit_map(process);
    }
    return perf_map_find(&process->jit_names, address);
}

void process_forget_jit_names(struct process *process)
{
    perf_map_deinit(&process->jit_names);
    close_fd(&process->jit_fd);
    process->jit_offset = process->jit_read_at = 0;
}
