#include "plugins/perf/tasks.h"

#include <stdio.h>
#include <sys/sysmacros.h>

#include "common/clock.h"
#include "common/procfs.h"
#include "common/text.h"

#define EXIT_LINGER NS_PER_S
#define MODULE_LINGER (10 * NS_PER_S)
#define RECHECK_PERIOD NS_PER_S

enum {
    NOBODY = 65534,
};

static void *find(const struct map *map, int32_t id)
{
    const uint64_t *found = map_find(map, (uint32_t)id);
    return found ? (void *)(uintptr_t)*found : NULL;
}

struct process *perf_tasks_find_process(const struct perf_tasks *tasks, int32_t pid)
{
    return find(&tasks->by_pid, pid);
}

struct thread *perf_tasks_find_thread(const struct perf_tasks *tasks, int32_t tid)
{
    return find(&tasks->by_tid, tid);
}

void perf_tasks_init(struct perf_tasks *tasks, const struct sonde_host *host, bool whole_system)
{
    *tasks = (struct perf_tasks){ .host = host, .is_whole_system = whole_system };
    modules_init(&tasks->modules, host, !whole_system);
}

static void destroy_thread(struct thread *thread)
{
    thread->process->thread_count--;
    vec_deinit(&thread->off_cpu_stack.addresses);
    free(thread);
}

static void destroy_process(struct process *process)
{
    process_forget_jit_names(process);
    address_space_deinit(&process->space);
    free(process);
}

void perf_tasks_deinit(struct perf_tasks *tasks)
{
    MAP_EACH(entry, &tasks->by_tid)
        destroy_thread((struct thread *)(uintptr_t)entry->value);
    VEC_EACH(process, &tasks->processes)
        destroy_process(*process);
    vec_deinit(&tasks->processes);
    map_deinit(&tasks->by_tid);
    map_deinit(&tasks->by_pid);
    modules_deinit(&tasks->modules);
}

static void set_name(char name[TASK_NAME_SIZE], const char *text)
{
    proc_copy_text(name, TASK_NAME_SIZE, bytes_of_string(text));
}

void perf_tasks_forget_pid(struct perf_tasks *tasks, int32_t pid)
{
    struct process *process = perf_tasks_find_process(tasks, pid);
    if (process)
        process->is_replaced = true;
    map_remove(&tasks->by_pid, (uint32_t)pid);
}

static struct process *add_process(struct perf_tasks *tasks, int32_t pid)
{
    perf_tasks_forget_pid(tasks, pid);
    struct process *process = malloc(sizeof *process);
    if (!process || !vec_reserve(&tasks->processes, 1) || !map_put(&tasks->by_pid, (uint32_t)pid, (uintptr_t)process)) {
        free(process);
        tasks->failed = true;
        return NULL;
    }
    *process = (struct process){ .pid = pid, .inner_pid = pid, .rights = { NOBODY, NOBODY }, .jit_fd = -1 };
    return tasks->processes.items[tasks->processes.count++] = process;
}

static struct thread *add_thread(struct perf_tasks *tasks, struct process *process, int32_t tid)
{
    struct thread *thread = process ? malloc(sizeof *thread) : NULL, *previous = perf_tasks_find_thread(tasks, tid);
    if (!thread || !map_put(&tasks->by_tid, (uint32_t)tid, (uintptr_t)thread)) {
        free(thread);
        tasks->failed = true;
        return NULL;
    }
    if (previous)
        destroy_thread(previous);
    *thread = (struct thread){ .tid = tid, .process = process };
    process->thread_count++;
    return thread;
}

static void add_mapping(struct perf_tasks *tasks, struct process *process, struct mapping mapping, const char *path,
                        struct file_identity identity, uint64_t time)
{
    if (!identity.inode) // So that a 32-bit and a 64-bit vDSO are two modules.
        identity.device = mapping.start > UINT32_MAX;
    struct module *module = mapping.module = modules_get(&tasks->modules, process, path, identity, time);
    if (module == &tasks->modules.jit)
        mapping.offset = mapping.start;
    else if (!identity.inode)
        mapping.offset = 0;
    if (module)
        module->used_at = MAX(module->used_at, time);
    tasks->failed |= !module || !address_space_map(&process->space, mapping);
}

static void read_mappings(struct perf_tasks *tasks, struct process *process, int folder)
{
    SCOPED(buf) text = { 0 };
    process->maps_read_at = clock_boottime();
    if (!proc_read(folder, "maps", &text) || !text.size)
        return;
    buf_string(&text);
    for (char *rest = (char *)text.data, *line; !text.failed && (line = strsep(&rest, "\n"));) {
        unsigned long long start, end, offset, inode;
        unsigned major, minor;
        char rights[5];
        int path = 0;
        if (sscanf(line, "%llx-%llx %4s %llx %x:%x %llu %n", &start, &end, rights, &offset, &major, &minor, &inode,
                   &path) == 7 &&
            path && strchr(rights, 'x') && strcmp(line + path, "[vsyscall]") != 0)
            add_mapping(tasks, process, (struct mapping){ start, end, offset }, line + path,
                        (struct file_identity){ makedev(major, minor), inode }, 0);
    }
}

struct process *perf_tasks_process(struct perf_tasks *tasks, int32_t pid)
{
    struct process *process = perf_tasks_find_process(tasks, pid);
    if (process || !(process = add_process(tasks, pid)))
        return process;
    char path[32];
    struct proc_stat stat;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    set_name(process->name, pid ? "" : "swapper");
    if (!proc_stat_read(AT_FDCWD, path, &stat))
        return process;
    set_name(process->name, stat.comm);
    process->parent_pid = stat.ppid;
    process->parent = stat.ppid != pid ? perf_tasks_find_process(tasks, stat.ppid) : NULL;
    process->start_time = proc_ticks_to_ns(stat.start_ticks);
    AUTO_FD folder = process_visit(process);
    if (folder >= 0)
        read_mappings(tasks, process, folder);
    return process;
}

struct thread *perf_tasks_thread(struct perf_tasks *tasks, int32_t pid, int32_t tid)
{
    struct thread *thread = perf_tasks_find_thread(tasks, tid);
    if (thread && thread->process->pid == pid && !thread->process->is_replaced)
        return thread;
    if (!(thread = add_thread(tasks, perf_tasks_process(tasks, pid), tid)))
        return NULL;
    char path[64];
    struct proc_stat stat;
    snprintf(path, sizeof path, "/proc/%d/task/%d/stat", pid, tid);
    bool is_alive = proc_stat_read(AT_FDCWD, path, &stat);
    set_name(thread->name, is_alive ? stat.comm : thread->process->name);
    thread->start_time = is_alive ? proc_ticks_to_ns(stat.start_ticks) : 0;
    thread->exited_at = is_alive || !pid ? 0 : clock_boottime();
    return thread;
}

static struct process *fork_process(struct perf_tasks *tasks, struct process *parent, int32_t pid, uint64_t start_time)
{
    struct process *child = add_process(tasks, pid);
    if (!child)
        return NULL;
    child->parent = parent;
    child->parent_pid = parent->pid;
    child->start_time = start_time;
    child->rights = parent->rights;
    child->maps_read_at = parent->maps_read_at;
    child->is_barred = parent->is_barred;
    tasks->failed |= !address_space_copy(&child->space, &parent->space);
    return child;
}

static void apply_fork(struct perf_tasks *tasks, const struct record_task *fork, uint64_t time)
{
    uint64_t start_time = time - time % proc_ticks_to_ns(1);
    struct thread *parent = perf_tasks_thread(tasks, fork->parent_pid, fork->parent_tid);
    if (!parent || fork->tid <= 0 || fork->tid == parent->tid)
        return;
    struct process *process = parent->process;
    if (fork->pid != fork->parent_pid && (process = fork_process(tasks, process, fork->pid, start_time)))
        set_name(process->name, parent->name);
    struct thread *thread = add_thread(tasks, process, fork->tid);
    if (thread) {
        set_name(thread->name, parent->name);
        thread->start_time = start_time;
        thread->is_tapped = true;
    }
}

static void apply_name(struct perf_tasks *tasks, const struct record_comm *comm, const char *name, bool is_exec,
                       uint64_t time)
{
    struct thread *thread = perf_tasks_thread(tasks, comm->pid, comm->tid);
    if (!thread)
        return;
    struct process *process = thread->process;
    set_name(thread->name, name);
    thread->id = 0;
    if (comm->pid == comm->tid)
        set_name(process->name, name);
    if (is_exec) {
        address_space_deinit(&process->space);
        process_forget_jit_names(process);
        process->maps_read_at = time;
        process->checked_at = 0;
        // Another thread may have made the call, and then takes the place of the first, which has "exited".
        thread->exited_at = thread->tap = 0;
        // Rights are often given up just before: a launched command's are.
        int folder = process_visit(process);
        close_fd(&folder);
    }
}

static void apply_mapping(struct perf_tasks *tasks, const struct record_mmap2 *map, const char *path, uint64_t time)
{
    struct process *process = perf_tasks_process(tasks, map->pid);
    if (process && perf_tasks_admit(tasks, process, time))
        add_mapping(tasks, process, (struct mapping){ map->start, map->start + map->size, map->offset }, path,
                    (struct file_identity){ makedev(map->major, map->minor), map->inode }, time);
}

bool perf_tasks_apply(struct perf_tasks *tasks, const struct record_origin *record, uint64_t time)
{
    const void *body = record;
    const char *text;
    if (record->type == PERF_RECORD_MMAP2) {
        if ((body = record_body(record, sizeof(struct record_mmap2), &text)))
            apply_mapping(tasks, body, text, time);
    } else if (record->type == PERF_RECORD_COMM) {
        if ((body = record_body(record, sizeof(struct record_comm), &text)))
            apply_name(tasks, body, text, record->misc & PERF_RECORD_MISC_COMM_EXEC, time);
    } else if (record->type == PERF_RECORD_FORK) {
        if ((body = record_body(record, sizeof(struct record_task), NULL)))
            apply_fork(tasks, body, time);
    } else if (record->type == PERF_RECORD_EXIT && (body = record_body(record, sizeof(struct record_task), NULL))) {
        struct thread *thread = perf_tasks_find_thread(tasks, ((const struct record_task *)body)->tid);
        if (thread && thread->tid) {
            thread->exited_at = time;
            thread->off_cpu_since = 0;
        }
    }
    return body;
}

// The kernel itself ends a thread's events when it runs a setuid program. This is for the rest: a process that
// changes its user, or asks for protection, which gives its files in /proc to root.
static void check_owner(struct perf_tasks *tasks, struct process *process)
{
    const struct sonde_host *host = tasks->host;
    AUTO_FD folder = process_visit(process);
    struct stat file;
    char link;
    process->checked_at = clock_boottime();
    // So does exiting, which is told apart by the lack of an executable.
    if (folder < 0 || fstatat(folder, "stat", &file, 0) != 0 || readlinkat(folder, "exe", &link, 1) < 0)
        return;
    bool is_barred = !host->may_profile(host, process->rights.uid) || !host->may_profile(host, file.st_uid);
    if (is_barred && !process->is_barred)
        host->note(host, "process %d is not this client's to profile any more, and its samples are left out",
                   process->pid);
    process->is_barred = is_barred;
}

bool perf_tasks_admit(struct perf_tasks *tasks, struct process *process, uint64_t time)
{
    if (!tasks->is_whole_system && (!process->checked_at || time > process->checked_at + RECHECK_PERIOD))
        check_owner(tasks, process);
    if (!process->is_barred && process->maps_read_at < tasks->lost_at &&
        time > process->maps_read_at + RECHECK_PERIOD / 10) {
        AUTO_FD folder = process_visit(process);
        read_mappings(tasks, process, folder);
    }
    return !process->is_barred;
}

uint32_t thread_define(struct thread *thread, struct stack_table *table)
{
    if (stack_id_is_valid(&table->threads, thread->id))
        return thread->id;
    struct process *process = thread->process;
    if (!process->is_start_exact) {
        int folder = process_visit(process);
        close_fd(&folder);
    }
    Pb__StackThread message = PB__STACK_THREAD__INIT;
    message.pid = process->pid;
    message.tid = thread->tid;
    message.name = thread->name;
    message.process_name = process->name;
    message.process_start_time = process->start_time;
    message.start_time = thread->tid == process->pid ? process->start_time : thread->start_time;
    message.parent_pid = process->parent_pid;
    return thread->id = stack_table_add_thread(table, &message);
}

// Its exit may have been among lost records.
static bool has_vanished(const struct thread *thread)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d", thread->process->pid, thread->tid);
    return thread->tid && access(path, F_OK) != 0;
}

static void sweep_threads(struct perf_tasks *tasks, uint64_t now)
{
    SCOPED(pid_vec) gone = { 0 };
    MAP_EACH(entry, &tasks->by_tid) {
        struct thread *thread = (struct thread *)(uintptr_t)entry->value;
        if (!thread->exited_at && tasks->lost_at > tasks->swept_at && has_vanished(thread))
            thread->exited_at = now;
        if (thread->exited_at && thread->exited_at + EXIT_LINGER < now)
            tasks->failed |= !vec_push(&gone, thread->tid);
    }
    VEC_EACH(tid, &gone) {
        destroy_thread(perf_tasks_find_thread(tasks, *tid));
        map_remove(&tasks->by_tid, (uint32_t)*tid);
    }
}

void perf_tasks_sweep(struct perf_tasks *tasks, uint64_t now)
{
    sweep_threads(tasks, now);
    VEC_EACH(process, &tasks->processes) {
        while ((*process)->parent && !(*process)->parent->thread_count)
            (*process)->parent = (*process)->parent->parent;
    }
    for (size_t i = tasks->processes.count; i-- > 0;) {
        struct process *process = tasks->processes.items[i];
        VEC_EACH(mapping, &process->space.mappings)
            ((struct module *)mapping->module)->used_at = now;
        if (process->thread_count)
            continue;
        if (!process->is_replaced)
            map_remove(&tasks->by_pid, (uint32_t)process->pid);
        destroy_process(process);
        tasks->processes.items[i] = tasks->processes.items[--tasks->processes.count];
    }
    modules_sweep(&tasks->modules, now - MIN(now, MODULE_LINGER));
    tasks->swept_at = now;
}
