#include "plugins/perf/follow.h"

#include "common/clock.h"
#include "common/procfs.h"

#define LEARNING_TURN (500 * NS_PER_MS)

enum {
    // A thread that starts while its creator is not tapped yet inherits nothing, or the events of some CPUs only.
    // The second listing finds it.
    LISTINGS = 2,
};

void follower_deinit(struct follower *follower)
{
    map_deinit(&follower->seen);
}

// Whether the config names single threads of this process, and this is none of them.
static bool is_left_out(const Pb__PerfConfig *config, const struct pid_vec *tids, int32_t tid)
{
    bool names_any = false;
    for (size_t i = 0; i < config->n_tids; i++) {
        if (config->tids[i] == tid)
            return false;
        VEC_EACH(sibling, tids)
            names_any |= config->tids[i] == *sibling;
    }
    return names_any;
}

static struct sonde_error *tap_threads(struct collector *collector, const struct sonde_target *target)
{
    const Pb__PerfConfig *config = collector->settings->config;
    SCOPED(pid_vec) tids = { 0 };
    if (!proc_list_ids(target->proc_fd, "task", &tids))
        return NULL;
    // Those that have inherited a tap are known once their forks have been read.
    TRY(collector_drain(collector));
    SCOPED(pid_vec) tapped = { 0 };
    uint32_t serial = collector->taps->last_serial; // Each that is opened has the next.
    VEC_EACH(tid, &tids) {
        const struct thread *known = perf_tasks_find_thread(&collector->tasks, *tid);
        if ((known && known->is_tapped && !known->exited_at && !config->no_inherit) || is_left_out(config, &tids, *tid))
            continue;
        TRY(taps_open_thread(collector->taps, target->proc_fd, *tid, target->held));
        if (!vec_push(&tapped, *tid))
            return sonde_error_no_memory();
    }
    // Only now is /proc read, so that no mapping falls between it and the records.
    const struct process *earlier = perf_tasks_find_process(&collector->tasks, target->pid);
    if (tapped.count && earlier && earlier->is_start_exact && earlier->start_time != target->start_time)
        perf_tasks_forget_pid(&collector->tasks, target->pid);
    VEC_EACH(tid, &tapped) {
        struct thread *thread = perf_tasks_thread(&collector->tasks, target->pid, *tid);
        if (!thread)
            return sonde_error_no_memory();
        thread->is_tapped = true;
        thread->tap = ++serial;
    }
    return NULL;
}

static struct sonde_error *follow_targets(struct follower *follower)
{
    struct collector *collector = follower->collector;
    const struct sonde_host *host = collector->host;
    const struct sonde_target *const *targets;
    size_t count = host->targets(host, &targets);
    uint64_t wanted = collector->settings->config->no_inherit ? 1 : LISTINGS;
    SCOPED(map) previous = follower->seen;
    follower->seen = (struct map){ 0 };
    for (size_t i = 0; i < count; i++) {
        const struct sonde_target *target = targets[i];
        uint64_t key = hash_mix(target->start_time) ^ (uint32_t)target->pid, *before = map_find(&previous, key);
        uint64_t listings = before ? *before : 0;
        if (listings < wanted) {
            AUTO(sonde_error) err = tap_threads(collector, target);
            if (err && !follower->has_started)
                return TAKE(err);
            if (err) // The other targets go on.
                host->note(host, "process %d is not sampled in full: %s", target->pid, err->message);
            listings = err || target->held ? wanted : listings + 1;
        }
        if (!map_put(&follower->seen, key, listings))
            return sonde_error_no_memory();
    }
    return NULL;
}

// A process that exits soon after its first sample could not be looked up then. On an overloaded device this goes on
// at the next update, so that neither the start nor the stop misses its deadline.
static struct sonde_error *learn_all_processes(struct follower *follower)
{
    struct collector *collector = follower->collector;
    uint64_t deadline = clock_boottime() + LEARNING_TURN;
    SCOPED(pid_vec) pids = { 0 };
    if (!proc_list_ids(AT_FDCWD, "/proc", &pids))
        return sonde_error_errno("list /proc");
    VEC_EACH(pid, &pids) {
        if (*pid <= follower->learned_to)
            continue;
        if (clock_boottime() > deadline)
            return NULL;
        if (!perf_tasks_thread(&collector->tasks, *pid, *pid))
            return sonde_error_no_memory();
        TRY(collector_drain(collector));
        follower->learned_to = *pid;
    }
    follower->learned_to = INT32_MAX;
    return NULL;
}

static struct sonde_error *follow_cpus(struct follower *follower)
{
    struct collector *collector = follower->collector;
    uint64_t now = clock_boottime(), gap_start;
    VEC_EACH(slot, &collector->taps->cpus) {
        TRY(taps_tend_cpu(collector->taps, slot, now, &gap_start));
        if (gap_start) {
            batch_add_gap(&collector->batch, PB__PERF_GAP__REASON__OFFLINE, slot->cpu, gap_start, now, 0);
            collector->tasks.lost_at = now;
        }
    }
    return follower->learned_to == INT32_MAX ? NULL : learn_all_processes(follower);
}

struct sonde_error *follower_update(struct follower *follower)
{
    // First, since a tap that is closed takes the meaning of its records with it.
    TRY(collector_drain(follower->collector));
    TRY(follower->collector->settings->whole_system ? follow_cpus(follower) : follow_targets(follower));
    follower->has_started = true;
    return NULL;
}
