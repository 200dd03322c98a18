#include "plugins/ftrace/threads.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>

#include "common/procfs.h"
#include "common/text.h"
#include "plugins/ftrace/encode.h"

enum {
    MOST_RECENT = 32768,
    BIRTHS_A_SWEEP = 512, // Or a quarter of what the table holds, if that is more.
};

static void set_deinit(struct thread_set *set)
{
    map_deinit(&set->by_tid);
    vec_deinit(&set->threads);
}

void threads_deinit(struct threads *threads)
{
    set_deinit(&threads->recent);
    set_deinit(&threads->older);
    close_fd(&threads->proc_fd);
}

static struct thread *set_find(const struct thread_set *set, int32_t tid)
{
    const uint64_t *index = map_find(&set->by_tid, (uint32_t)tid);
    return index ? &set->threads.items[*index] : NULL;
}

static struct thread *put(struct threads *threads, struct thread thread)
{
    struct thread_set *set = &threads->recent;
    struct thread *place = set_find(set, thread.tid);
    if (!place && set->threads.count == MOST_RECENT) {
        set_deinit(&threads->older);
        threads->older = *set;
        *set = (struct thread_set){ 0 };
    }
    if (!place && vec_reserve(&set->threads, 1) && map_put(&set->by_tid, (uint32_t)thread.tid, set->threads.count))
        place = &set->threads.items[set->threads.count++];
    if (place)
        *place = thread;
    return place;
}

// The kernel's own word for a name that it does not know stands in for an empty one.
static void set_name(struct thread *thread, struct bytes name)
{
    if (name.size && name.size == thread->comm_size && memcmp(name.data, thread->comm, name.size) == 0)
        return;
    proc_copy_text(thread->comm, sizeof thread->comm, name.size ? name : bytes_of_string("<...>"));
    thread->comm_size = (uint32_t)strlen(thread->comm);
}

// `tgid` is 0 if it has to be read too.
static struct thread read_thread(const struct threads *threads, int32_t tid, int32_t tgid)
{
    struct thread thread = { .tid = tid, .tgid = tgid };
    SCOPED(buf) text = { 0 };
    char path[48];
    uint64_t number;
    snprintf(path, sizeof path, "%d/status", tid);
    if (!tgid && proc_read(threads->proc_fd, path, &text) && proc_number(buf_bytes(&text), "Tgid", &number))
        thread.tgid = (int32_t)number;
    snprintf(path, sizeof path, "%d/task/%d/comm", thread.tgid, tid);
    bool named = proc_read(threads->proc_fd, path, &text) && text.size;
    set_name(&thread, tid ? (struct bytes){ text.data, named ? text.size - 1 : 0 } : bytes_of_string("<idle>"));
    return thread;
}

bool threads_scan(struct threads *threads)
{
    SCOPED(pid_vec) pids = { 0 };
    SCOPED(pid_vec) tids = { 0 };
    proc_list_ids(threads->proc_fd, ".", &pids);
    VEC_EACH(pid, &pids) {
        char path[32];
        snprintf(path, sizeof path, "%d/task", *pid);
        if (!proc_list_ids(threads->proc_fd, path, &tids))
            continue;
        VEC_EACH(tid, &tids)
            if (!put(threads, read_thread(threads, *tid, *pid)))
                return false;
    }
    return true;
}

static struct thread *find(struct threads *threads, int32_t tid)
{
    struct thread *thread = set_find(&threads->recent, tid);
    if (LIKELY(thread))
        return thread;
    thread = set_find(&threads->older, tid);
    return put(threads, thread ? *thread : read_thread(threads, tid, 0));
}

struct thread *threads_follow(struct threads *threads, const struct plans *plans, const struct plan *plan,
                              struct bytes event)
{
    int32_t tid = (int32_t)field_number(&plans->pid, event);
    struct thread *thread = find(threads, tid);
    if (!thread || !plan->comm.size)
        return thread;
    // In some kernels task_rename has no pid, and is about the thread itself.
    int32_t subject = plan->pid.size ? (int32_t)field_number(&plan->pid, event) : tid;
    struct thread *named = thread;
    if (plan->role == ROLE_BIRTH) {
        bool joins = field_number(&plan->clone_flags, event) & CLONE_THREAD;
        named = put(threads, (struct thread){ .tid = subject, .tgid = joins ? thread->tgid : subject });
    } else if (subject != tid) {
        named = find(threads, subject);
    }
    if (named && subject)
        set_name(named, field_bytes(&plan->comm, event));
    return !named || subject == tid ? named : find(threads, tid);
}

static bool has_exited(const struct threads *threads, int32_t tid)
{
    char path[16];
    snprintf(path, sizeof path, "%d", tid);
    return tid && faccessat(threads->proc_fd, path, F_OK, 0) < 0 && errno == ENOENT;
}

void threads_sweep(struct threads *threads)
{
    struct thread_set *set = &threads->recent;
    size_t before = threads->count_after_sweep;
    if (threads->proc_fd < 0 || set->threads.count < before + MAX(before / 4, (size_t)BIRTHS_A_SWEEP))
        return;
    for (size_t i = set->threads.count; i-- > 0;) {
        struct thread *thread = &set->threads.items[i];
        if (!thread->is_gone) {
            thread->is_gone = has_exited(threads, thread->tid);
            continue;
        }
        const struct thread *last = &set->threads.items[--set->threads.count];
        *map_find(&set->by_tid, (uint32_t)last->tid) = i;
        map_remove(&set->by_tid, (uint32_t)thread->tid);
        *thread = *last;
    }
    threads->count_after_sweep = set->threads.count;
}

void threads_put_processes(const struct threads *threads, struct buf *out)
{
    SCOPED(map) listed = { 0 };
    VEC_EACH(thread, &threads->recent.threads) {
        const struct thread *first = set_find(&threads->recent, thread->tgid);
        first = first ? first : set_find(&threads->older, thread->tgid);
        if (!thread->reported || !thread->tgid || !first || map_find(&listed, (uint32_t)first->tid))
            continue;
        out->failed |= !map_put(&listed, (uint32_t)first->tid, 1);
        encode_name(out, RESULT_COMM, (uint32_t)first->tid, first->comm);
    }
}
