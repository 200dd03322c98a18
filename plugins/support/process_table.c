#include "plugins/support/process_table.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "common/clock.h"

// To open a `stat` costs as much as to read it, so some stay open. Each holds a page in the kernel, and all sessions
// together take no more than a quarter of the server's descriptors.
enum {
    MAX_KEPT_FILES = 2048
};

enum {
    MOST_PIDS_TO_TRY = 64
};

static atomic_uint kept_files;

struct pid_path {
    char text[64];
};

static struct pid_path pid_path(int32_t pid, const char *name)
{
    struct pid_path path;
    snprintf(path.text, sizeof path.text, "%d/%s", pid, name);
    return path;
}

static int open_unchecked(const struct poller *poller, const struct process *process, const char *name)
{
    char task_path[48];
    // A thread's `io` is about that thread alone.
    if (process->stand_in && strcmp(name, "io") != 0) {
        snprintf(task_path, sizeof task_path, "task/%d/%s", process->stand_in, name);
        name = task_path;
    }
    if (process->target)
        return openat(process->target->proc_fd, name, O_RDONLY | O_CLOEXEC);
    return openat(poller->proc_fd, pid_path(process->stat.pid, name).text, O_RDONLY | O_CLOEXEC);
}

int process_open(const struct poller *poller, const struct process *process, const char *name)
{
    const struct sonde_host *host = poller->host;
    if (process->target)
        return open_unchecked(poller, process, name);
    if (!host->may_profile(host, process->uid))
        return -1;
    // The open file's owner is what counts: it is root for a setuid program, and is right even if the pid was reused.
    AUTO_FD fd = open_unchecked(poller, process, name);
    struct stat file;
    if (fd < 0 || fstat(fd, &file) < 0 || (file.st_uid != process->uid && !host->may_profile(host, file.st_uid)))
        return -1;
    return take_fd(&fd);
}

static bool read_and_close(struct poller *poller, int opened, struct bytes *ret)
{
    AUTO_FD fd = opened;
    if (fd < 0 || !proc_read_fd(fd, &poller->text))
        return false;
    *ret = buf_bytes(&poller->text);
    return true;
}

bool process_read(struct poller *poller, const struct process *process, const char *name, struct bytes *ret)
{
    return read_and_close(poller, process_open(poller, process, name), ret);
}

bool process_read_public(struct poller *poller, const struct process *process, const char *name, struct bytes *ret)
{
    return read_and_close(poller, open_unchecked(poller, process, name), ret);
}

bool process_each_fd(const struct poller *poller, const struct process *process,
                     void (*visit)(void *context, int32_t fd, const char *link), void *context)
{
    SCOPED(pid_vec) fds = { 0 };
    AUTO_FD dir_fd = process_open(poller, process, "fd");
    if (dir_fd < 0 || !proc_list_ids(dir_fd, ".", &fds))
        return false;
    VEC_EACH(fd, &fds) {
        char name[16], link[64];
        snprintf(name, sizeof name, "%d", *fd);
        ssize_t size = readlinkat(dir_fd, name, link, sizeof link - 1);
        if (size > 0) {
            link[size] = '\0';
            visit(context, *fd, link);
        }
    }
    return true;
}

// The CPU clocks take pids, so they help only if those in this /proc are the ones that our system calls mean.
static bool is_own_proc(const struct poller *poller)
{
    struct proc_stat self;
    return !poller->host->root[0] && proc_stat_read(poller->proc_fd, "self/stat", &self) && self.pid == getpid();
}

// The nanoseconds that a process has run, or 0 if unknown. Far cheaper than any file, and exact where ticks are not.
static uint64_t read_cpu_clock(int32_t pid)
{
    // The id is part of the kernel's ABI. clock_getcpuclockid() would spend a second system call to check it.
    return clock_read((clockid_t)(~(uint32_t)pid << 3 | 2));
}

static void read_identity(struct poller *poller, struct process *process)
{
    process->is_name_stale = false;
    struct bytes status;
    uint64_t uid;
    if (process->target)
        process->uid = process->target->uid;
    else if (process_read_public(poller, process, "status", &status) && proc_number(status, "Uid", &uid))
        process->uid = (uint32_t)uid;

    // A zombie has only its comm left, so the name that it had is better.
    if (process_is_held(process) || (process_has_exited(process) && process->name[0]))
        return;
    char name[sizeof process->name];
    AUTO_FD dir_fd = open_unchecked(poller, process, ".");
    if (dir_fd >= 0 && proc_name_read(dir_fd, name, sizeof name))
        strcpy(process->name, name);
}

// Once the main thread has exited, the process's own folder shows no memory and no descriptors; another thread's does.
static void find_stand_in(struct poller *poller, struct process *process)
{
    process->stand_in = 0;
    if (process->stat.state != 'Z' || process_has_exited(process))
        return;
    SCOPED(pid_vec) tids = { 0 };
    proc_list_ids(poller->proc_fd, pid_path(process->stat.pid, "task").text, &tids);
    VEC_EACH(tid, &tids) {
        if (*tid != process->stat.pid && !process->stand_in)
            process->stand_in = *tid;
    }
    struct bytes text;
    struct proc_stat thread;
    if (process_read_public(poller, process, "stat", &text) && proc_stat_parse(text, &thread)) {
        process->stat.virtual_bytes = thread.virtual_bytes;
        process->stat.resident_pages = thread.resident_pages;
    }
}

// Turns go by pid, which spreads the work evenly over the samples.
static bool has_turn(const struct poller *poller, int32_t pid)
{
    return (poller->samples + (uint32_t)pid) % PROCESS_REFRESH_SAMPLES == 0;
}

static void observe(struct process_table *table, struct poller *poller, struct process *process,
                    const struct proc_stat *stat)
{
    uint64_t age = poller->samples - process->first_sample;
    bool is_other_program =
        strcmp(stat->comm, process->stat.comm) != 0 || (stat->flags ^ process->stat.flags) & PROC_FLAG_FORKED_NO_EXEC;
    uint64_t cpu_clock = table->has_cpu_clocks ? read_cpu_clock(stat->pid) : 0;

    process->is_due = !age || process->target || is_other_program || has_turn(poller, stat->pid) || !cpu_clock;
    // The clock of a process that is running right now may lag by a tick.
    process->has_run = !age || process->target || !cpu_clock || cpu_clock != process->cpu_clock || stat->state == 'R';
    process->is_name_stale |= process->has_run;
    process->cpu_clock = cpu_clock;
    process->last_sample = poller->samples;
    process->stat = *stat;
    find_stand_in(poller, process);
    if (is_other_program)
        process->name[0] = '\0';
    // Programs tend to take their title and their user just after they start.
    bool is_young = age == 1 && process->first_sample;
    if (is_other_program || (process->is_name_stale && (process->is_due || is_young)))
        read_identity(poller, process);
}

static struct process *find(const struct process_table *table, int32_t pid)
{
    const uint64_t *found = map_find(&table->by_pid, (uint32_t)pid);
    return found ? (struct process *)(uintptr_t)*found : NULL;
}

static void keep_stat(const struct process_table *table, const struct poller *poller, struct process *process)
{
    if (atomic_fetch_add(&kept_files, 1) < table->kept_file_limit)
        process->stat_fd = openat(poller->proc_fd, pid_path(process->stat.pid, "stat").text, O_RDONLY | O_CLOEXEC);
    if (process->stat_fd < 0)
        atomic_fetch_sub(&kept_files, 1);
}

static bool read_stat(const struct poller *poller, const struct process *known, int32_t pid, struct proc_stat *stat)
{
    // A kept file fails once its process has gone, and the pid may then be another's.
    if (known && known->stat_fd >= 0 && proc_stat_read_fd(known->stat_fd, stat))
        return true;
    return proc_stat_read(poller->proc_fd, pid_path(pid, "stat").text, stat);
}

static struct process *create(struct process_table *table, const struct poller *poller, const struct proc_stat *stat)
{
    AUTO_FREE struct process *process = calloc(1, table->entry_size);
    if (!process || !map_put(&table->by_pid, (uint32_t)stat->pid, (uintptr_t)process))
        return NULL;
    process->start_time = proc_ticks_to_ns(stat->start_ticks);
    process->first_sample = poller->samples;
    process->uid = UINT32_MAX;
    process->stat_fd = -1;
    return TAKE(process);
}

static void destroy(struct process_table *table, struct process *process)
{
    if (find(table, process->stat.pid) == process)
        map_remove(&table->by_pid, (uint32_t)process->stat.pid);
    if (table->forget)
        table->forget(process);
    if (process->stat_fd >= 0)
        atomic_fetch_sub(&kept_files, 1);
    close_fd(&process->stat_fd);
    free(process);
}

// Another process with its pid would not have run for just as many nanoseconds.
static bool is_idle(const struct process *process)
{
    return process->cpu_clock && process->stat.state != 'R' && read_cpu_clock(process->stat.pid) == process->cpu_clock;
}

static struct sonde_error *visit(struct process_table *table, struct poller *poller, int32_t pid,
                                 const struct sonde_target *target)
{
    struct process *process = find(table, pid);
    if (process && process->last_sample == poller->samples)
        return NULL;
    if (process && !target && table->skips_idle &&
        ((process->can_wait && table->has_cpu_clocks && !has_turn(poller, pid)) || is_idle(process))) {
        if (!vec_push(&table->processes, process))
            return sonde_error_no_memory();
        process->last_sample = poller->samples;
        process->has_run = false;
        process->is_due = has_turn(poller, pid);
        return NULL;
    }
    struct proc_stat stat;
    if (!(target ? proc_stat_read(target->proc_fd, "stat", &stat) : read_stat(poller, process, pid, &stat))) {
        // It has exited or is hidden, unless the trouble is ours.
        bool is_ours = errno == EMFILE || errno == ENFILE || errno == ENOMEM;
        return is_ours ? sonde_error_errno("read /proc/%d/stat", pid) : NULL;
    }
    stat.pid = pid;
    if (!vec_reserve(&table->processes, 1))
        return sonde_error_no_memory();
    if (!process || process->stat.start_ticks != stat.start_ticks)
        process = create(table, poller, &stat);
    if (!process)
        return sonde_error_no_memory();
    table->processes.items[table->processes.count++] = process;
    process->target = target;
    observe(table, poller, process, &stat);
    if (!target && !table->skips_idle && process->stat_fd < 0)
        keep_stat(table, poller, process);
    return NULL;
}

// Puts `pid` into the sorted list if it is a process now, and else takes it out. A thread's id has no such clock.
static bool relist(struct pid_vec *pids, int32_t pid)
{
    size_t place = pids->count;
    while (place && pids->items[place - 1] >= pid)
        place--;
    if (place < pids->count && pids->items[place] == pid)
        vec_remove(pids, place);
    if (clock_getcpuclockid(pid, &(clockid_t){ 0 }) != 0)
        return true;
    if (!vec_reserve(pids, 1))
        return false;
    memmove(pids->items + place + 1, pids->items + place, (pids->count++ - place) * sizeof pid);
    pids->items[place] = pid;
    return true;
}

// To list /proc costs as much as to read a `stat` of each process. The kernel gives out ids in order, so if it has
// given only a few, those are tried instead: each for two samples, as its process may not be there yet at the first.
static bool list_pids(struct process_table *table, const struct poller *poller)
{
    int64_t oldest = table->last_pids[0], previous = table->last_pids[1], last = 0;
    if (table->has_cpu_clocks)
        proc_read_number(poller->proc_fd, "sys/kernel/ns_last_pid", &last);
    table->last_pids[0] = previous;
    table->last_pids[1] = last;
    bool are_few = oldest && oldest <= previous && previous <= last && last - oldest <= MOST_PIDS_TO_TRY &&
                   poller->samples % PROCESS_REFRESH_SAMPLES;
    for (int64_t pid = oldest + 1; are_few && pid <= last; pid++)
        are_few = relist(&table->pids, (int32_t)pid);
    if (are_few || proc_list_ids(poller->proc_fd, ".", &table->pids))
        return true;
    table->last_pids[0] = 0;
    return false;
}

static struct sonde_error *visit_all(struct process_table *table, struct poller *poller)
{
    const struct sonde_target *const *targets;
    size_t count = poller->host->targets(poller->host, &targets);
    for (size_t i = 0; i < count; i++)
        TRY(visit(table, poller, targets[i]->pid, targets[i]));
    if (!table->everyone)
        return NULL;
    if (!list_pids(table, poller))
        return sonde_error_errno("list %s/proc", poller->host->root);
    VEC_EACH(pid, &table->pids)
        TRY(visit(table, poller, *pid, NULL));
    return NULL;
}

struct sonde_error *process_table_update(struct process_table *table, struct poller *poller)
{
    if (!poller->samples && table->everyone && is_own_proc(poller)) {
        struct rlimit files = { 0 };
        getrlimit(RLIMIT_NOFILE, &files);
        table->kept_file_limit = (unsigned)MIN(files.rlim_cur / 4, MAX_KEPT_FILES);
        table->has_cpu_clocks = true;
    }
    struct process_vec previous = table->processes;
    table->processes = table->previous;
    table->processes.count = 0;
    table->previous = previous;

    struct sonde_error *err = visit_all(table, poller);
    VEC_EACH(process, &previous) {
        if ((*process)->last_sample == poller->samples)
            continue;
        // After a failure it may only not have been reached, and its totals must last until the next sample.
        bool may_live = err && find(table, (*process)->stat.pid) == *process;
        if (!may_live || !vec_push(&table->processes, *process))
            destroy(table, *process);
    }
    return err;
}

void process_table_deinit(struct process_table *table)
{
    VEC_EACH(process, &table->processes)
        destroy(table, *process);
    vec_deinit(&table->processes);
    vec_deinit(&table->previous);
    vec_deinit(&table->pids);
    map_deinit(&table->by_pid);
}
