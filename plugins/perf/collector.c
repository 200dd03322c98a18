#include "plugins/perf/collector.h"

#include "common/clock.h"
#include "plugins/support/time_namespace.h"

#define LARGEST_RECORD (64 * KIB)
// The kernel lets an event go again at its next tick, which is at most this far away. If that takes longer, the
// thread was not running.
#define LONGEST_TICK (10 * NS_PER_MS)
#define FULL_SHARE 0.95 // Of its time that an event runs: the CPUs' events do not start and stop at one instant.

struct sonde_error *collector_init(struct collector *collector, const struct sonde_host *host, struct taps *taps)
{
    *collector = (struct collector){ .host = host, .settings = taps->settings, .taps = taps };
    perf_tasks_init(&collector->tasks, host, taps->settings->whole_system);
    batch_init(&collector->batch, host, taps->settings);
    collector->namespace_shift = time_namespace_offset("", "monotonic");
    collector->drained_to = clock_boottime();
    if (!(collector->scratch = malloc(LARGEST_RECORD)))
        return sonde_error_no_memory();
    return stacks_create(taps->settings, &collector->tasks.modules, &collector->batch.table, &collector->stacks);
}

void collector_deinit(struct collector *collector)
{
    stacks_destroy(collector->stacks);
    batch_deinit(&collector->batch);
    perf_tasks_deinit(&collector->tasks);
    vec_deinit(&collector->stack.addresses);
    free(collector->scratch);
}

static struct sonde_error *add_row(struct collector *collector, struct thread *thread, const struct raw_stack *stack,
                                   struct batch_row row)
{
    row.thread = thread_define(thread, &collector->batch.table);
    row.stack = stacks_intern(collector->stacks, thread->process, stack, row.time);
    return batch_add(&collector->batch, row);
}

// The piece of a thread's wait that ends at `time`.
static struct sonde_error *add_wait(struct collector *collector, struct thread *thread, uint64_t time)
{
    uint64_t since = thread->off_cpu_since;
    if (!since || time <= since)
        return NULL;
    thread->off_cpu_since = time;
    struct batch_row row = { time, time - since, .cpu = thread->off_cpu_from,
                             .event = collector->settings->event_count - 1 };
    return add_row(collector, thread, &thread->off_cpu_stack, row);
}

struct sonde_error *collector_cut_waits(struct collector *collector, bool forget)
{
    if (!collector->settings->config->off_cpu)
        return NULL;
    MAP_EACH(entry, &collector->tasks.by_tid) {
        struct thread *thread = (struct thread *)(uintptr_t)entry->value;
        if (!thread->exited_at)
            TRY(add_wait(collector, thread, collector->drained_to));
        if (forget)
            thread->off_cpu_since = 0;
    }
    return NULL;
}

static struct sonde_error *take_switch(struct collector *collector, const struct record_origin *record, uint64_t time)
{
    struct thread *thread = perf_tasks_find_thread(&collector->tasks, record->tid);
    if (!thread || record->misc & PERF_RECORD_MISC_SWITCH_OUT)
        return NULL;
    TRY(add_wait(collector, thread, time));
    thread->off_cpu_since = 0;
    return NULL;
}

static struct sonde_error *take_sample(struct collector *collector, const struct cpu_slot *slot,
                                       const struct record_origin *record, uint64_t time)
{
    uint32_t tap, index;
    struct record_sample sample;
    if (!taps_identify(collector->taps, record->id, &tap, &index) ||
        !record_read_sample(record, &collector->settings->events[index].attr, &sample)) {
        collector->host->loss(collector->host, 1);
        return NULL;
    }
    const struct perf_event *event = &collector->settings->events[index];
    if (collector->settings->config->exclude_server && record->pid == getpid())
        return NULL;
    struct thread *thread = perf_tasks_thread(&collector->tasks, record->pid, record->tid);
    if (!thread)
        return sonde_error_no_memory();
    if ((thread->tap && thread->tap != tap) || !perf_tasks_admit(&collector->tasks, thread->process, time))
        return NULL;
    thread->tap = tap;

    struct raw_stack *stack = event->is_off_cpu ? &thread->off_cpu_stack : &collector->stack;
    if (!stacks_unwind(collector->stacks, thread->process, event, &sample, stack))
        return sonde_error_no_memory();
    if (!event->is_off_cpu) {
        // If it seems to have been waiting for long, the record of its return was lost.
        if (time > thread->off_cpu_since + NS_PER_MS)
            thread->off_cpu_since = 0;
        return add_row(collector, thread, stack,
                       (struct batch_row){ time, sample.period, .cpu = slot->cpu, .event = index });
    }
    thread->off_cpu_since = record->tid > 0 && !thread->exited_at ? time : 0;
    thread->off_cpu_from = slot->cpu;
    return NULL;
}

// The kernel tells of overruns in two ways, and either may be ahead.
static void report_loss(struct collector *collector, uint64_t total)
{
    const struct sonde_host *host = collector->host;
    if (total <= collector->lost_reported)
        return;
    host->loss(host, total - collector->lost_reported);
    collector->lost_reported = total;
    if (!collector->has_noted_loss && !collector->divert)
        host->note(host, "the kernel's ring ran over: lower the rate or the stack size, or raise ring_pages");
    collector->has_noted_loss = true;
}

void collector_settle_loss(struct collector *collector)
{
    const struct sonde_host *host = collector->host;
    const struct perf_settings *settings = collector->settings;
    struct tally tally = taps_tally(collector->taps);
    report_loss(collector, tally.lost);
    // Time on a CPU that is not sampled would look the same.
    for (uint32_t i = 0; !settings->config->n_cpus && i < settings->event_count; i++) {
        double share = tally.enabled[i] ? (double)tally.running[i] / (double)tally.enabled[i] : 1;
        if (perf_event_is_hardware(&settings->events[i]) && share < FULL_SHARE)
            host->note(host,
                       "%s had one of the CPU's counters for %.0f %% of the time, and its totals cover only that: "
                       "sample fewer hardware events at once",
                       settings->events[i].name, 100 * share);
    }
}

static void take_loss(struct collector *collector, const struct cpu_slot *slot, uint64_t count, uint64_t time)
{
    collector->lost_in_records += count;
    collector->tasks.lost_at = time;
    report_loss(collector, collector->lost_in_records);
    if (!collector->divert)
        batch_add_gap(&collector->batch, PB__PERF_GAP__REASON__OVERRUN, slot->cpu, slot->last_time, time, count);
}

static void take_throttle(struct collector *collector, struct cpu_slot *slot, const struct record_origin *record,
                          uint64_t time)
{
    const struct sonde_host *host = collector->host;
    const struct perf_settings *settings = collector->settings;
    uint32_t tap, index;
    if (!taps_identify(collector->taps, record->id, &tap, &index) || index >= settings->event_count)
        return;
    uint64_t since = slot->throttled_since[index];
    slot->throttled_since[index] = record->type == PERF_RECORD_THROTTLE ? time : 0;
    if (!since || time < since)
        return;
    uint64_t rate = perf_settings_expected_rate(&settings->events[index]), length = MIN(time - since, LONGEST_TICK);
    uint64_t lost = MAX(length * (rate ? rate : settings->max_rate) / NS_PER_S, 1);
    host->loss(host, lost);
    batch_add_gap(&collector->batch, PB__PERF_GAP__REASON__THROTTLED, slot->cpu, since, since + length, lost);
    if (!collector->has_noted_throttling)
        host->note(host, "the kernel throttled %s: lower its rate, or raise kernel.perf_event_max_sample_rate",
                   settings->events[index].name);
    collector->has_noted_throttling = true;
}

struct sonde_error *collector_take(struct collector *collector, struct cpu_slot *slot, struct bytes bytes,
                                   uint64_t time)
{
    struct record_origin record;
    const struct record_lost *lost;
    struct sonde_error *err = NULL;
    if (!record_open(bytes, &record)) {
        collector->host->loss(collector->host, 1);
        return NULL;
    }
    switch (record.type) {
    case PERF_RECORD_SAMPLE:
        err = collector->divert ? NULL : take_sample(collector, slot, &record, time);
        break;
    case PERF_RECORD_SWITCH:
    case PERF_RECORD_SWITCH_CPU_WIDE:
        err = take_switch(collector, &record, time);
        break;
    case PERF_RECORD_LOST:
        if ((lost = record_body(&record, sizeof *lost, NULL)))
            take_loss(collector, slot, lost->count, time);
        break;
    case PERF_RECORD_LOST_SAMPLES: // By the hardware. The body is their number.
        if (record_body(&record, sizeof(uint64_t), NULL))
            collector->host->loss(collector->host, *(const uint64_t *)record.body.data);
        break;
    case PERF_RECORD_THROTTLE:
    case PERF_RECORD_UNTHROTTLE:
        take_throttle(collector, slot, &record, time);
        break;
    default:
        if (!perf_tasks_apply(&collector->tasks, &record, time))
            collector->host->loss(collector->host, 1);
    }
    slot->last_time = time;
    if (!err && collector->divert)
        err = collector->divert(collector, &record, time);
    return err || !collector->tasks.failed ? err : sonde_error_no_memory();
}

// The present, as records have it. The distance to BOOTTIME grows when the device suspends.
static uint64_t read_record_clock(struct collector *collector)
{
    uint64_t before = clock_boottime();
    uint64_t now = clock_read(CLOCK_MONOTONIC) - (uint64_t)collector->namespace_shift;
    uint64_t after = clock_boottime(), expected = now + collector->clock_offset;
    if (expected + NS_PER_US < before || expected > after + NS_PER_US)
        collector->clock_offset = before + (after - before) / 2 - now;
    return now;
}

struct sonde_error *collector_drain(struct collector *collector)
{
    // Whatever caused a record before this moment is in its ring by now, on whichever CPU.
    uint64_t horizon = read_record_clock(collector);
    struct taps *taps = collector->taps;
    VEC_EACH(slot, &taps->cpus) {
        perf_ring_refresh(&slot->ring);
        slot->next_time = perf_ring_next_time(&slot->ring);
    }
    for (;;) {
        struct cpu_slot *oldest = taps->cpus.items;
        VEC_EACH(slot, &taps->cpus) {
            if (slot->next_time < oldest->next_time)
                oldest = slot;
        }
        if (oldest->next_time > horizon)
            break;
        struct bytes record = perf_ring_peek(&oldest->ring, collector->scratch);
        TRY(collector_take(collector, oldest, record, oldest->next_time + collector->clock_offset));
        perf_ring_consume(&oldest->ring, record.size);
        oldest->next_time = perf_ring_next_time(&oldest->ring);
    }
    VEC_EACH(slot, &taps->cpus) {
        if (slot->ring.damaged)
            collector->host->loss(collector->host, slot->ring.damaged);
        slot->ring.damaged = 0;
    }
    collector->drained_to = horizon + collector->clock_offset;
    return NULL;
}
