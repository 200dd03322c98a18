#include "client/cli/top/feed.h"

#include "client/cli/record/plan.h"
#include "common/text.h"
#include "proto/cpu.pb-c.h"
#include "proto/diskio.pb-c.h"
#include "proto/memory.pb-c.h"
#include "proto/network.pb-c.h"
#include "proto/process.pb-c.h"

#define SHORTEST_INTERVAL (100 * NS_PER_MS)
#define LONGEST_INTERVAL (3600 * NS_PER_S)
#define KEEP_ALIVE (60 * NS_PER_S)
#define LATENESS (2 * NS_PER_S)

struct sonde_error *feed_parse_interval(const char *text, uint64_t *ret)
{
    TRY(units_parse_duration(text, ret));
    if (*ret < SHORTEST_INTERVAL || *ret > LONGEST_INTERVAL)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "it must be from 100ms to 1h");
    return NULL;
}

void feed_deinit(struct feed *feed)
{
    sonde_recording_destroy(TAKE(feed->threads));
    sonde_recording_destroy(TAKE(feed->system));
    sonde_error_destroy(TAKE(feed->threads_error));
    sonde_error_destroy(TAKE(feed->error));
    message_destroy(TAKE(feed->header));
    model_deinit(&feed->model);
}

static PRINTF_LIKE(2) void note(struct feed *feed, const char *format, ...)
{
    SCOPED(buf) text = { 0 };
    va_list args;
    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    if (feed->callbacks->note && !feed->stopping)
        feed->callbacks->note(feed->context, buf_string(&text));
}

// The plugins sample on threads of their own, so one round of samples comes in several batches.
static struct sonde_error *on_commit(void *argument)
{
    struct feed *feed = argument;
    uint64_t oldest = feed->watched.id && !feed->threads_error ? feed->model.threads.time : UINT64_MAX;
    for (size_t i = 0; i < MODEL_SOURCE_COUNT; i++)
        if (feed->is_live[i])
            oldest = MIN(oldest, feed->model.times[i]);
    if (feed->stopping || !oldest || oldest == UINT64_MAX)
        return NULL;
    bool is_first = !feed->updated_at;
    if (is_first || oldest > feed->updated_at + feed->interval / 2) {
        feed->updated_at = oldest;
        feed->callbacks->changed(feed->context, !is_first);
    }
    return NULL;
}

static struct sonde_error *take_header(struct feed *feed, struct bytes payload)
{
    message_destroy(TAKE(feed->header));
    TRY(message_unpack(&pb__session_header__descriptor, payload, &feed->header));
    for (enum model_source source = 0; source < MODEL_SOURCE_COUNT; source++) {
        feed->is_live[source] = false;
        for (size_t i = 0; i < feed->header->n_sources; i++)
            feed->is_live[source] |= strcmp(feed->header->sources[i], model_source_name(source)) == 0;
    }
    feed->callbacks->changed(feed->context, false);
    return NULL;
}

static struct sonde_error *take_journal_entry(struct feed *feed, struct bytes payload)
{
    AUTO_PB(Pb__JournalEntry) entry = NULL;
    TRY(message_unpack(&pb__journal_entry__descriptor, payload, &entry));
    if (entry->kind == PB__JOURNAL_ENTRY__KIND__STOPPED)
        return sonde_error_create(SONDE_CANCELLED, "the device has ended the session: %s", entry->text);
    if (entry->kind == PB__JOURNAL_ENTRY__KIND__SOURCE_FAILED)
        for (enum model_source source = 0; source < MODEL_SOURCE_COUNT; source++)
            feed->is_live[source] &= strcmp(entry->source, model_source_name(source)) != 0;
    note(feed, "%s: %s", entry->source, entry->text);
    return NULL;
}

static struct sonde_error *on_system_record(void *argument, const struct sonde_record *record)
{
    struct feed *feed = argument;
    feed->heard_at = clock_boottime();
    if (strcmp(record->name, SONDE_RECORD_SESSION) == 0)
        return take_header(feed, bytes_of_public(record->payload));
    if (strcmp(record->name, SONDE_RECORD_JOURNAL) == 0)
        return take_journal_entry(feed, bytes_of_public(record->payload));
    return feed->paused ? NULL : model_add(&feed->model, record);
}

static struct sonde_error *on_threads_record(void *argument, const struct sonde_record *record)
{
    struct feed *feed = argument;
    bool is_first = !feed->model.threads.time;
    if (is_first || !feed->paused)
        TRY(model_add_threads(&feed->model, record, feed->watched));
    // The first sample has no rates, and so must not complete an update.
    if (is_first && feed->model.threads.time) {
        if (feed->updated_at)
            feed->updated_at = MAX(feed->updated_at, feed->model.threads.time);
        feed->callbacks->changed(feed->context, false);
    }
    return NULL;
}

static void on_link_changed(void *feed, const struct sonde_error *reason)
{
    if (reason)
        note(feed, "lost the link (%s); redialling", reason->message);
    else
        note(feed, "the link is back");
}

static void on_system_ended(void *argument, struct sonde_error *err);
static void on_threads_ended(void *argument, struct sonde_error *err);

static struct sonde_error *start_session(struct feed *feed, struct plan *plan,
                                         const struct sonde_recording_callbacks *callbacks,
                                         struct sonde_recording **ret)
{
    plan->session.name = "top";
    plan->session.keep_alive_time = (uint32_t)(KEEP_ALIVE / NS_PER_MS);
    AUTO_PB(Pb__CreateSessionRequest) request = NULL;
    TRY(plan_request(plan, 0, &request));
    return plan_start_recording(feed->client, request, callbacks, feed, ret);
}

struct sonde_error *feed_start(struct feed *feed)
{
    static const struct sonde_recording_callbacks callbacks = {
        .size = sizeof callbacks,
        .record = on_system_record,
        .commit = on_commit,
        .link_changed = on_link_changed,
        .ended = on_system_ended,
    };
    Pb__SysMeminfoType keys[] = {
        PB__SYS_MEMINFO_TYPE__PMEM_MEM_TOTAL,     PB__SYS_MEMINFO_TYPE__PMEM_MEM_FREE,
        PB__SYS_MEMINFO_TYPE__PMEM_MEM_AVAILABLE, PB__SYS_MEMINFO_TYPE__PMEM_BUFFERS,
        PB__SYS_MEMINFO_TYPE__PMEM_CACHED,        PB__SYS_MEMINFO_TYPE__PMEM_SLAB_RECLAIMABLE,
        PB__SYS_MEMINFO_TYPE__PMEM_SWAP_TOTAL,    PB__SYS_MEMINFO_TYPE__PMEM_SWAP_FREE,
    };
    Pb__CpuConfig cpu = PB__CPU_CONFIG__INIT;
    Pb__MemoryConfig memory = PB__MEMORY_CONFIG__INIT;
    memory.report_sysmem_mem_info = true;
    memory.sys_meminfo_counters = keys;
    memory.n_sys_meminfo_counters = COUNT_OF(keys);
    Pb__ProcessConfig process = PB__PROCESS_CONFIG__INIT;
    process.report_process_tree = process.report_cpu = process.report_diskio = true;
    Pb__DiskioConfig disk = PB__DISKIO_CONFIG__INIT;
    disk.report_io_stats = PB__DISKIO_CONFIG__IO_REPORT_TYPE__IO_REPORT;
    Pb__NetworkConfig network = PB__NETWORK_CONFIG__INIT;
    const ProtobufCMessage *configs[MODEL_SOURCE_COUNT] = {
        [MODEL_CPU] = &cpu.base,   [MODEL_MEMORY] = &memory.base,   [MODEL_PROCESSES] = &process.base,
        [MODEL_DISK] = &disk.base, [MODEL_NETWORK] = &network.base,
    };

    SCOPED(plan) plan;
    plan_init(&plan);
    plan.optional = true;
    for (enum model_source source = 0; source < MODEL_SOURCE_COUNT; source++)
        TRY(plan_add_plugin(&plan, model_source_name(source), feed->interval, configs[source]));
    feed->heard_at = clock_boottime();
    return start_session(feed, &plan, &callbacks, &feed->system);
}

static struct sonde_error *start_threads(struct feed *feed)
{
    static const struct sonde_recording_callbacks callbacks = {
        .size = sizeof callbacks,
        .record = on_threads_record,
        .commit = on_commit,
        .ended = on_threads_ended,
    };
    Pb__CpuConfig cpu = PB__CPU_CONFIG__INIT;
    cpu.pid = feed->watched.id;
    SCOPED(plan) plan;
    plan_init(&plan);
    TRY(plan_add_plugin(&plan, model_source_name(MODEL_CPU), feed->interval, &cpu.base));
    return start_session(feed, &plan, &callbacks, &feed->threads);
}

static void cancel(struct sonde_recording *recording)
{
    if (recording)
        sonde_recording_abort(recording, sonde_error_create(SONDE_CANCELLED, "no longer wanted"));
}

static void end_if_idle(struct feed *feed)
{
    if (!feed->system && !feed->threads)
        feed->callbacks->ended(feed->context, TAKE(feed->error));
}

void feed_stop(struct feed *feed, struct sonde_error *err)
{
    if (feed->stopping)
        sonde_error_destroy(err);
    else
        feed->error = err;
    feed->stopping = true;
    cancel(feed->threads);
    cancel(feed->system);
    end_if_idle(feed);
}

static void on_system_ended(void *argument, struct sonde_error *err)
{
    struct feed *feed = argument;
    sonde_recording_destroy(TAKE(feed->system));
    if (feed->stopping) {
        sonde_error_destroy(err);
        end_if_idle(feed);
    } else if (feed->system_is_stale) {
        feed->system_is_stale = false;
        sonde_error_destroy(err);
        if ((err = feed_start(feed)))
            feed_stop(feed, err);
    } else {
        feed_stop(feed, err ? err : sonde_error_create(SONDE_CANCELLED, "the device has ended the session"));
    }
}

static void on_threads_ended(void *argument, struct sonde_error *err)
{
    struct feed *feed = argument;
    sonde_recording_destroy(TAKE(feed->threads));
    if (feed->stopping) {
        sonde_error_destroy(err);
        end_if_idle(feed);
        return;
    }
    if (feed->threads_are_stale) {
        sonde_error_destroy(err);
        feed_watch(feed, feed->watched);
    } else {
        tasks_deinit(&feed->model.threads);
        feed->threads_error = err ? err : sonde_error_create(SONDE_CANCELLED, "the device has ended the session");
    }
    feed->callbacks->changed(feed->context, false);
}

void feed_watch(struct feed *feed, struct task_key process)
{
    feed->watched = process;
    tasks_deinit(&feed->model.threads);
    sonde_error_destroy(TAKE(feed->threads_error));
    // One at a time: the next begins when the last has left the device.
    if (feed->threads && !feed->threads_are_stale)
        cancel(feed->threads);
    feed->threads_are_stale = feed->threads;
    if (!feed->threads && process.id)
        feed->threads_error = start_threads(feed);
}

void feed_resume(struct feed *feed, uint64_t away)
{
    feed->heard_at = clock_boottime();
    if (away < KEEP_ALIVE / 2 || feed->stopping || feed->system_is_stale)
        return;
    feed->system_is_stale = true;
    cancel(feed->system);
    feed_watch(feed, feed->watched);
}

struct feed_status feed_status(const struct feed *feed)
{
    struct feed_status status = { .state = LINK_DOWN, .silence = clock_boottime() - feed->heard_at, .delay = { "-" } };
    if (!feed->system)
        return status;
    const struct sonde_progress *progress = sonde_recording_progress(feed->system);
    if (!progress->link_is_down)
        status.state = status.silence > feed->interval + LATENESS ? LINK_STALLED : LINK_LIVE;
    if (progress->knows_delay)
        status.delay = units_duration(progress->delay);
    status.lost = progress->lost;
    status.redials = progress->redials;
    return status;
}
