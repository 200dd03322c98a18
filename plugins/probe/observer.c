#include "plugins/probe/observer.h"

#include <errno.h>

#include "common/clock.h"
#include "common/procfs.h"
#include "common/text.h"
#include "plugins/support/bridge.h"

#define RING_SIZE (4 * MIB)
#define SEND_PERIOD (50 * NS_PER_MS)
#define GATE_PERIOD (20 * NS_PER_US)

enum {
    FORMAT_LOST = 1 << 4, // PERF_FORMAT_LOST, since Linux 6.0.
    FIRST_EVENT = 1,      // The one before it reports mappings and forks.
};

static struct lane *lane_of(uint64_t value)
{
    return (struct lane *)(uintptr_t)value;
}

static struct lane *find_lane(const struct observer *observer, int32_t tid)
{
    const uint64_t *found = map_find(&observer->lanes, (uint32_t)tid);
    return found ? lane_of(*found) : NULL;
}

static void destroy_lane(struct lane *lane)
{
    vec_deinit(&lane->calls);
    free(lane);
}

static void describe(struct lane *lane, const struct thread *thread)
{
    struct timing_thread *to = &lane->thread;
    to->pid = thread->process->pid;
    to->tid = thread->tid;
    to->process_start_time = thread->process->start_time;
    to->id = 0;
    proc_copy_text(to->name, sizeof to->name, bytes_of_string(thread->name));
    proc_copy_text(to->process_name, sizeof to->process_name, bytes_of_string(thread->process->name));
}

struct lane *observer_lane(struct observer *observer, int32_t pid, int32_t tid)
{
    struct lane *lane = find_lane(observer, tid);
    if (lane && !lane->has_exited)
        return lane;
    struct thread *thread = perf_tasks_thread(&observer->collector.tasks, pid, tid);
    if (!thread)
        return NULL;
    if (!lane && (!(lane = calloc(1, sizeof *lane)) || !map_put(&observer->lanes, (uint32_t)tid, (uintptr_t)lane))) {
        free(lane);
        return NULL;
    }
    int folder = thread->process->is_start_exact ? -1 : process_visit(thread->process);
    close_fd(&folder);
    timing_writer_select(&observer->writer, NULL);
    describe(lane, thread);
    lane->has_exited = false;
    return lane;
}

static void abandon_calls(struct observer *observer, struct lane *lane)
{
    if (lane->calls.count)
        timing_writer_gap(&observer->writer, &lane->thread);
    lane->calls.count = 0;
}

uint32_t observer_frame(struct observer *observer, struct process *process, uint64_t address, const char *name)
{
    struct modules *modules = &observer->collector.tasks.modules;
    struct stack_table *table = &observer->writer.table;
    const struct mapping *mapping = address_space_find(&process->space, address);
    const struct elf_file *file = mapping ? modules_load(modules, process, mapping) : NULL;
    if (!file || !mapping_file_address(mapping, file, address, &address))
        return name ? stack_table_frame(table, module_define(&modules->unknown, table), address, name, 0) : 0;
    struct symbol function = name ? (struct symbol){ name, address } : elf_file_function(file, address);
    return stack_table_frame(table, module_define(mapping->module, table), address, function.name,
                             address - function.start);
}

static struct sonde_error *take_sample(struct observer *observer, const struct record_origin *record, uint64_t time)
{
    struct perf_tasks *tasks = &observer->collector.tasks;
    struct hit hit = { .time = time, .process = perf_tasks_find_process(tasks, record->pid) };
    const struct thread *thread = perf_tasks_find_thread(tasks, record->tid);
    // A uprobe sees every process that runs its file, also one that has got the pid of a former target.
    if (!hit.process || (thread && thread->exited_at) || !perf_tasks_admit(tasks, hit.process, time))
        return NULL;
    uint32_t tap;
    if (!taps_identify(&observer->taps, record->id, &tap, &hit.event) || hit.event < FIRST_EVENT ||
        !record_read_sample(record, &observer->attr, &hit.sample)) {
        observer->host->loss(observer->host, 1);
        return NULL;
    }
    hit.event -= FIRST_EVENT;
    if (!(hit.lane = observer_lane(observer, record->pid, record->tid)))
        return sonde_error_no_memory();
    if (hit.lane->lost_at != tasks->lost_at)
        abandon_calls(observer, hit.lane);
    hit.lane->lost_at = tasks->lost_at;
    return observer->take_hit(observer, &hit);
}

static void take_name(struct observer *observer, const struct record_comm *comm, bool is_exec)
{
    struct lane *lane = find_lane(observer, comm->tid);
    const struct thread *thread = perf_tasks_find_thread(&observer->collector.tasks, comm->tid);
    if (lane && thread) {
        timing_writer_select(&observer->writer, NULL);
        describe(lane, thread);
    }
    if (lane && is_exec)
        abandon_calls(observer, lane);
    if (is_exec)
        search_forget(&observer->search, comm->pid);
    if (is_exec && comm->pid == observer->launched_pid)
        observer->launched_pid = 0;
}

static struct sonde_error *take_record(struct collector *collector, const struct record_origin *record, uint64_t time)
{
    struct observer *observer = CONTAINER_OF(collector, struct observer, collector);
    const void *body;
    struct lane *lane;
    if (record->type == PERF_RECORD_SAMPLE)
        return take_sample(observer, record, time);
    if (record->type == PERF_RECORD_COMM && (body = record_body(record, sizeof(struct record_comm), NULL)))
        take_name(observer, body, record->misc & PERF_RECORD_MISC_COMM_EXEC);
    if (record->type == PERF_RECORD_EXIT && (lane = find_lane(observer, record->tid))) {
        abandon_calls(observer, lane);
        lane->has_exited = true;
    }
    return NULL;
}

struct sonde_error *observer_init(struct observer *observer, const struct sonde_host *host)
{
    observer->host = host;
    timing_writer_init(&observer->writer, host);
    if (!host->is_targeted(host))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "it needs a target: give --pid, --process or a command");
    struct perf_event_attr attr = perf_event_dummy();
    attr.read_format |= FORMAT_LOST;
    AUTO_FD trial = perf_event_open(&attr, 0, -1, 0);
    observer->attr = trial < 0 ? perf_event_dummy() : attr;
    observer->config = (Pb__PerfConfig)PB__PERF_CONFIG__INIT;
    observer->config.ring_pages = (uint32_t)(RING_SIZE / (size_t)getpagesize());
    observer->settings =
        (struct perf_settings){ &observer->config, { { .attr = observer->attr } }, .event_count = 1, .max_depth = 1 };
    observer->attr.sample_period = 1;
    observer->attr.sample_type |= PERF_SAMPLE_REGS_USER;
    TRY(taps_init(&observer->taps, host, &observer->settings));
    TRY(collector_init(&observer->collector, host, &observer->taps));
    observer->collector.divert = take_record;
    observer->follower.collector = &observer->collector;
    VEC_EACH(slot, &observer->taps.cpus) {
        if (!vec_push(&observer->polled, (struct pollfd){ .fd = slot->ring_fd, .events = POLLIN }))
            return sonde_error_no_memory();
    }
    return NULL;
}

void observer_deinit(struct observer *observer)
{
    gate_leave(&observer->ticket);
    MAP_EACH(entry, &observer->lanes)
        destroy_lane(lane_of(entry->value));
    map_deinit(&observer->lanes);
    vec_deinit(&observer->polled);
    search_deinit(&observer->search);
    timing_writer_deinit(&observer->writer);
    follower_deinit(&observer->follower);
    collector_deinit(&observer->collector);
    taps_deinit(&observer->taps);
}

// An event on all processes ends for good when its CPU goes offline. An idle one on each CPU shows that.
static void tend_cpus(struct observer *observer)
{
    const struct sonde_host *host = observer->host;
    uint64_t now = clock_boottime(), gap_start;
    VEC_EACH(slot, &observer->taps.cpus) {
        AUTO(sonde_error) err = taps_tend_cpu(&observer->taps, slot, now, &gap_start);
        if (err) // That says nothing about the probes.
            slot->alive_at = 0;
        if (!gap_start)
            continue;
        host->note(host, "CPU %u was offline, as in a suspend, and has lost its probes: calls on it are missed",
                   slot->cpu);
        observer->collector.tasks.lost_at = now;
    }
}

bool observer_open(struct observer *observer, const struct perf_event_attr *attr, uint32_t event, int32_t tid)
{
    if (tid < 0 && !observer->has_cpu_events)
        tend_cpus(observer);
    observer->has_cpu_events |= tid < 0;
    return taps_open_other(&observer->taps, attr, FIRST_EVENT + event, tid);
}

static struct sonde_error *drain(struct observer *observer)
{
    TRY(collector_drain(&observer->collector));
    return observer->end_round ? observer->end_round(observer) : NULL;
}

static struct sonde_error *send_events(struct observer *observer)
{
    const struct sonde_host *host = observer->host;
    TRY(drain(observer));
    TRY(timing_writer_flush(&observer->writer));
    timing_judge_review(&observer->writer.judge, observer->collector.drained_to);
    host->watermark(host, observer->collector.drained_to);
    if (observer->collector.lost_reported && !observer->has_noted_loss)
        host->note(host, "the kernel's ring ran over: choose a %s that is used less often", observer->search.noun);
    observer->has_noted_loss = observer->collector.lost_reported;
    return NULL;
}

static struct sonde_error *start(struct observer *observer)
{
    const struct sonde_host *host = observer->host;
    struct perf_tasks *tasks = &observer->collector.tasks;
    TRY(follower_update(&observer->follower));
    const struct sonde_target *const *targets;
    int32_t running = 0;
    bool is_settled;
    for (size_t i = 0, count = host->targets(host, &targets); i < count; i++) {
        const struct sonde_target *target = targets[i];
        if (!target->held) {
            running = target->pid;
            TRY(search_update(&observer->search, tasks, target, &is_settled));
            continue;
        }
        observer->launched_pid = observer->gated_pid = target->pid;
        if (!gate_join(&observer->ticket, target))
            host->note(host,
                       "the command's first moments are missed, since it cannot be held: ptrace: %s; "
                       "see kernel.yama.ptrace_scope",
                       strerror(errno));
    }
    return running && !observer->launched_pid ? search_check(&observer->search, tasks, running) : NULL;
}

int observer_start(void *state)
{
    struct observer *observer = state;
    return plugin_status(observer->host, start(observer));
}

static struct sonde_error *tend_gate(struct observer *observer)
{
    const struct sonde_host *host = observer->host;
    struct perf_tasks *tasks = &observer->collector.tasks;
    enum gate_news news = gate_poll(&observer->ticket);
    if (news == GATE_NOTHING)
        return NULL;
    TRY(drain(observer));
    const struct sonde_target *const *targets;
    bool is_settled = true;
    for (size_t i = 0, count = host->targets(host, &targets); i < count; i++) {
        if (targets[i]->pid == observer->gated_pid)
            TRY(search_update(&observer->search, tasks, targets[i], &is_settled));
    }
    if (news == GATE_HELD_LAST)
        TRY(search_check(&observer->search, tasks, observer->gated_pid));
    gate_pass(&observer->ticket, is_settled || news == GATE_HELD_LAST);
    return NULL;
}

static struct sonde_error *sweep(struct observer *observer)
{
    SCOPED(pid_vec) gone = { 0 };
    observer->swept_at = observer->collector.drained_to;
    timing_writer_select(&observer->writer, NULL);
    MAP_EACH(entry, &observer->lanes) {
        if (lane_of(entry->value)->has_exited && !vec_push(&gone, (int32_t)entry->key))
            return sonde_error_no_memory();
    }
    VEC_EACH(tid, &gone) {
        destroy_lane(find_lane(observer, *tid));
        map_remove(&observer->lanes, (uint32_t)*tid);
    }
    taps_close_spent(&observer->taps);
    perf_tasks_sweep(&observer->collector.tasks, observer->swept_at);
    for (size_t i = observer->search.subjects.count; i-- > 0;) {
        int32_t pid = observer->search.subjects.items[i].pid;
        if (!perf_tasks_find_process(&observer->collector.tasks, pid))
            search_forget(&observer->search, pid);
    }
    return NULL;
}

// New targets, new programs and new libraries.
static struct sonde_error *follow(struct observer *observer)
{
    const struct sonde_host *host = observer->host;
    TRY(follower_update(&observer->follower));
    if (observer->has_cpu_events)
        tend_cpus(observer);
    const struct sonde_target *const *targets;
    for (size_t i = 0, count = host->targets(host, &targets); i < count; i++) {
        int32_t pid = targets[i]->pid;
        bool is_settled;
        if (pid == observer->launched_pid || (pid == observer->gated_pid && observer->ticket.gate))
            continue;
        AUTO(sonde_error) err = search_update(&observer->search, &observer->collector.tasks, targets[i], &is_settled);
        if (err) // The rest goes on.
            host->note(host, "process %d: %s", pid, err->message);
    }
    TRY(send_events(observer));
    return observer->collector.drained_to > observer->swept_at + NS_PER_S ? sweep(observer) : NULL;
}

static struct sonde_error *observe(struct observer *observer)
{
    const struct sonde_host *host = observer->host;
    const struct search *search = &observer->search;
    uint64_t due = clock_boottime() + SEND_PERIOD;
    while (host->wait(host, observer->polled.items, observer->polled.count,
                      observer->ticket.gate ? clock_boottime() + GATE_PERIOD : due)) {
        if (observer->ticket.gate)
            TRY(tend_gate(observer));
        if (clock_boottime() < due) {
            TRY(drain(observer));
        } else {
            TRY(follow(observer));
            due = clock_boottime() + SEND_PERIOD;
        }
    }
    taps_disable(&observer->taps);
    TRY(drain(observer));
    collector_settle_loss(&observer->collector);
    for (uint32_t i = 0; i < search->count; i++) {
        if (!(search->ever_found >> i & 1))
            host->note(host, "no target had a %s '%s'", search->noun, search->requests[i]);
    }
    return NULL;
}

int observer_run(void *state)
{
    struct observer *observer = state;
    struct sonde_error *err = observe(observer);
    gate_leave(&observer->ticket);
    return plugin_status(observer->host, err);
}

int observer_flush(void *state)
{
    struct observer *observer = state;
    return plugin_status(observer->host, send_events(observer));
}
