#include "plugins/power/shares.h"

#include "common/text.h"

struct entry {
    struct process process;
    uint64_t ticks;
    bool was_busy;
    struct map thread_ticks; // By tid.
};

static void forget(struct process *process)
{
    map_deinit(&((struct entry *)process)->thread_ticks);
}

// What a task has run since `from`. One that is first seen now counts only if it also began since then.
static uint64_t ticks_since(const struct proc_stat *stat, const uint64_t *before, uint64_t from)
{
    uint64_t ticks = stat->utime + stat->stime;
    if (before)
        return ticks - MIN(ticks, *before);
    return from && proc_ticks_to_ns(stat->start_ticks + 1) > from ? ticks : 0;
}

static struct sonde_error *update_threads(struct shares *shares, struct entry *entry, uint64_t from)
{
    int process_fd = entry->process.target->proc_fd;
    SCOPED(pid_vec) tids = { 0 };
    SCOPED(map) before = entry->thread_ticks;
    entry->thread_ticks = (struct map){ 0 };
    proc_list_ids(process_fd, "task", &tids);
    VEC_EACH(tid, &tids) {
        struct proc_stat stat;
        if (!proc_stat_read(process_fd, sysfs_name("task/%d/stat", *tid).text, &stat))
            continue;
        struct thread_share thread = { .ticks = ticks_since(&stat, map_find(&before, (uint32_t)*tid), from) };
        proc_copy_text(thread.name, sizeof thread.name, bytes_of_string(stat.comm));
        if (!map_put(&entry->thread_ticks, (uint32_t)*tid, stat.utime + stat.stime) ||
            (thread.ticks && !vec_push(&shares->threads, thread)))
            return sonde_error_no_memory();
    }
    return NULL;
}

static int compare_shares(const void *left, const void *right)
{
    const struct share *a = left, *b = right;
    return a->ticks != b->ticks ? (a->ticks < b->ticks ? 1 : -1) : a->process->stat.pid - b->process->stat.pid;
}

struct sonde_error *shares_update(struct shares *shares, struct poller *poller, bool wants_threads, uint64_t from)
{
    if (!poller->samples)
        shares->table = (struct process_table){ .entry_size = sizeof(struct entry),
                                                .forget = forget,
                                                .everyone = !poller->host->is_targeted(poller->host),
                                                .skips_idle = true };
    shares->processes.count = shares->threads.count = 0;
    // The machine's time last, so that it does not move on in a sample that is lost.
    TRY(process_table_update(&shares->table, poller));
    struct bytes text;
    TRY(poller_read(poller, "stat", &text));
    TRY(cpu_times_update(&shares->times, text));
    VEC_EACH(item, &shares->table.processes) {
        struct entry *entry = (struct entry *)*item;
        const struct process *process = *item;
        bool is_new = process->first_sample == poller->samples;
        struct share share = { process, ticks_since(&process->stat, is_new ? NULL : &entry->ticks, from) };
        if ((share.ticks || entry->was_busy || (process->target && from)) && !vec_push(&shares->processes, share))
            return sonde_error_no_memory();
        entry->ticks = process->stat.utime + process->stat.stime;
        entry->was_busy = share.ticks;
        if (wants_threads && process->target)
            TRY(update_threads(shares, entry, from));
    }
    vec_sort(&shares->processes, compare_shares);
    return NULL;
}

void shares_estimate(struct shares *shares, const struct sensors *sensors, double seconds)
{
    // The basis does not change when a reading fails, so that estimates add up.
    enum meter_fit best = FITS_NOT;
    VEC_EACH(meter, &sensors->meters)
        best = MAX(best, (*meter)->fit);
    double watts = 0;
    bool is_whole = true;
    buf_clear(&shares->basis);
    VEC_EACH(item, &sensors->meters) {
        const struct meter *meter = *item;
        if (best == FITS_NOT || meter->fit != best)
            continue;
        // Of two batteries, one usually rests.
        is_whole &= meter->has_interval || best == FITS_DEVICE;
        if (meter->has_interval) {
            watts += meter_watts(meter);
            buf_printf(&shares->basis, "%s%s", shares->basis.size ? " + " : "", meter->name.text);
        }
    }
    if (!is_whole)
        buf_clear(&shares->basis);

    // The machine's time and its processes' are counted apart, and the shares must not add up to more than the whole.
    uint64_t ticks = 0;
    VEC_EACH(share, &shares->processes)
        ticks += share->ticks;
    ticks = MAX(ticks, shares->times.now.busy - shares->times.previous.busy);
    shares->joules_per_tick = ticks && is_whole ? watts * seconds / (double)ticks : 0;
}

void shares_deinit(struct shares *shares)
{
    vec_deinit(&shares->processes);
    vec_deinit(&shares->threads);
    buf_deinit(&shares->basis);
    process_table_deinit(&shares->table);
    cpu_times_deinit(&shares->times);
}
