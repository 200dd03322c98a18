// nativehook: every allocation and mapping of the targets, with its stack.
#include "common/procfs.h"
#include "plugins/builtin.h"
#include "plugins/heap/attach.h"
#include "plugins/heap/ledger.h"
#include "plugins/support/bridge.h"

#define EVENT_PERIOD (250 * NS_PER_MS) // Without statistics: how often the rest is reported.
#define LONGEST_BACKOFF (60 * NS_PER_S)
#define FLUSH_PERIOD (100 * NS_PER_MS)

struct heap {
    struct heap_session session;
    struct agent_hub *hub;
    bool waits_for_start;
    int32_t launched_pid;
    VEC(struct heap_ledger *) ledgers;
    uint64_t start_time, last_report, next_report, next_flush;
};

static struct sonde_error *begin_process(void *context, struct agent_process *process)
{
    struct heap *heap = context;
    AUTO(heap_ledger) ledger = heap_ledger_create(&heap->session, process);
    if (!ledger || !vec_push(&heap->ledgers, ledger))
        return sonde_error_no_memory();
    heap_report_changes(ledger, clock_boottime(), 0);
    process->user = TAKE(ledger);
    return NULL;
}

static struct sonde_error *drain(void *context, struct agent_process *process, uint64_t horizon)
{
    return heap_ledger_drain(process->user, horizon);
}

static void end_stream(void *context, struct agent_process *process, struct agent_stream *stream)
{
    free(stream->user);
}

static void end_process(void *context, struct agent_process *process)
{
    struct heap *heap = context;
    AUTO(heap_ledger) ledger = process->user;
    for (size_t i = 0; i < heap->ledgers.count; i++) {
        if (heap->ledgers.items[i] == ledger) {
            if (plugin_is_in_flight_recorder(heap->session.host))
                heap_report_anew(ledger);
            heap_report_changes(ledger, clock_boottime(), UINT64_MAX);
            vec_remove(&heap->ledgers, i);
        }
    }
}

static struct sonde_error *has_agent(void *context, const struct sonde_target *target)
{
    return heap_check_attached(target);
}

static struct sonde_error *lacks_agent(void *context, const struct sonde_target *target)
{
    struct heap *heap = context;
    return heap->waits_for_start ? NULL : heap_attach(heap->session.host, target);
}

static const struct agent_hub_calls hub_calls = {
    .begin_process = begin_process,
    .drain = drain,
    .end_stream = end_stream,
    .end_process = end_process,
    .lacks_agent = lacks_agent,
    .has_agent = has_agent,
};

static void heap_destroy(struct heap *heap)
{
    if (!heap)
        return;
    agent_hub_destroy(heap->hub);
    vec_deinit(&heap->ledgers);
    heap_modules_deinit(&heap->session.modules);
    heap_output_deinit(&heap->session.output);
    free(heap);
}
DEFINE_AUTO(heap)

static int authorize(const struct sonde_host *host, const Pb__NativeHookConfig *config)
{
    int status = 0;
    if (config->pid > 0)
        status = host->authorize(host, config->pid, NULL, false);
    else if (*config->process_name)
        status = host->authorize(host, 0, config->process_name, config->startup_mode);
    for (size_t i = 0; i < config->n_expand_pids && !status; i++)
        status = host->authorize(host, config->expand_pids[i], NULL, false);
    if (!status && !host->is_targeted(host))
        return host->fail(host, SONDE_PLUGIN_BAD_CONFIG,
                          "heap profiling needs a target: a command, --pid or --process");
    return status;
}

static struct sonde_error *configure(struct heap *heap, Pb__NativeHookConfig *config)
{
    struct heap_session *session = &heap->session;
    const struct sonde_host *host = session->host;
    TRY(heap_options_read(host, config, &session->options));
    session->max_footprint = proc_physical_memory() / 4;
    session->modules.keeps_tables = session->options.is_offline;
    heap->waits_for_start = config->startup_mode;
    const struct sonde_target *const *targets;
    for (size_t i = host->targets(host, &targets); i-- > 0;)
        if (targets[i]->launched)
            heap->launched_pid = targets[i]->pid;

    size_t size = protobuf_c_message_get_packed_size(&config->base);
    AUTO_FREE uint8_t *packed = malloc(size);
    if (!packed || host->effective_config(host, packed, protobuf_c_message_pack(&config->base, packed)))
        return sonde_error_no_memory();
    TRY(agent_library_preload(host, HEAP_LIBRARY));
    struct agent_hub_options options = {
        .source = AGENT_HEAP,
        .what = "heap profiling",
        .config = { (const uint8_t *)&session->options.agent, sizeof session->options.agent },
        .ring_size = session->options.ring_size,
        .is_blocking = config->blocked,
        .calls = &hub_calls,
        .context = heap,
    };
    TRY(agent_hub_create(host, &options, &heap->hub));
    session->hub = heap->hub;
    return NULL;
}

static int heap_probe(const struct sonde_host *host)
{
    AUTO_FREE char *library = NULL;
    return plugin_status(host, agent_library_find(HEAP_LIBRARY, &library));
}

static int heap_prepare(const struct sonde_host *host, const void *data, size_t size, void **state)
{
    AUTO_PB(Pb__NativeHookConfig) config = NULL;
    int status = plugin_status(host, plugin_unpack_config(&pb__native_hook_config__descriptor, data, size, &config));
    if (status || (status = authorize(host, config)))
        return status;
    AUTO(heap) heap = calloc(1, sizeof *heap);
    if (!heap)
        return plugin_status(host, sonde_error_no_memory());
    heap->session = (struct heap_session){ .host = host, .output = { .host = host, .generation = 1 } };
    if (!(status = plugin_status(host, configure(heap, config))))
        *state = TAKE(heap);
    return status;
}

static void plan_report(struct heap *heap, uint64_t now)
{
    const struct heap_options *options = &heap->session.options;
    uint64_t interval = options->statistics_interval ? options->statistics_interval : EVENT_PERIOD;
    if (options->statistics_interval && options->backs_off)
        interval = MAX(interval, MIN((now - heap->start_time) / 50, LONGEST_BACKOFF));
    heap->last_report = now;
    heap->next_report = now + interval;
}

static int heap_start(void *state)
{
    struct heap *heap = state;
    const struct sonde_host *host = heap->session.host;
    heap->start_time = clock_boottime();
    heap->session.output.realtime_offset =
        host->convert_time(host, heap->start_time, CLOCK_REALTIME) - heap->start_time;
    plan_report(heap, heap->start_time);
    return plugin_status(host, agent_hub_start(heap->hub));
}

static struct sonde_error *collect(struct heap *heap, bool reports_now)
{
    const struct sonde_host *host = heap->session.host;
    uint64_t matching = heap->session.options.matching_interval;
    TRY(agent_hub_drain(heap->hub));
    uint64_t now = agent_hub_horizon_time(heap->hub);
    if (reports_now || now >= heap->next_report) {
        VEC_EACH(ledger, &heap->ledgers)
            heap_report_changes(*ledger, MAX(now, heap->last_report), now - MIN(now, matching));
        plan_report(heap, now);
    } else if (now < heap->next_flush) {
        return NULL;
    }
    TRY(heap_output_flush(&heap->session.output));
    // A thread that is preempted between its stamp and its commit is a little late.
    uint64_t settled = matching ? heap->last_report : now;
    host->watermark(host, settled - MIN(settled, matching + FLUSH_PERIOD));
    heap->next_flush = now + FLUSH_PERIOD;
    return NULL;
}

// Whether the command has run for a while without the library. A program that has it may just be slow to start.
static bool has_missed_command(const struct heap *heap)
{
    const struct sonde_host *host = heap->session.host;
    const struct sonde_target *const *targets;
    if (!heap->launched_pid || agent_hub_joined(heap->hub) || clock_boottime() - heap->start_time < 5 * NS_PER_S)
        return false;
    for (size_t i = host->targets(host, &targets); i-- > 0;) {
        SCOPED(buf) maps = { 0 };
        if (targets[i]->launched)
            return !targets[i]->held && proc_read(targets[i]->proc_fd, "maps", &maps) &&
                   !strstr(buf_string(&maps), HEAP_LIBRARY);
    }
    return false;
}

static struct sonde_error *follow(struct heap *heap)
{
    while (agent_hub_wait(&heap->hub, 1, SONDE_FOREVER) && !has_missed_command(heap))
        TRY(collect(heap, false));
    TRY(agent_hub_finish(heap->hub));
    TRY(heap_output_flush(&heap->session.output));
    if (agent_hub_joined(heap->hub))
        return NULL;
    if (heap->launched_pid)
        return sonde_error_create(SONDE_FAILED_PRECONDITION,
                                  "the command did not load " HEAP_LIBRARY ": it is statically linked, setuid, or for "
                                  "another kind of machine; profile a dynamically linked build without setuid");
    if (heap->waits_for_start)
        heap->session.host->note(heap->session.host, "no target has started with " HEAP_LIBRARY " in LD_PRELOAD");
    return NULL;
}

static int heap_run(void *state)
{
    struct heap *heap = state;
    return plugin_status(heap->session.host, follow(heap));
}

static int heap_flush(void *state)
{
    struct heap *heap = state;
    if (plugin_is_in_flight_recorder(heap->session.host))
        VEC_EACH(ledger, &heap->ledgers)
            heap_report_anew(*ledger);
    return plugin_status(heap->session.host, collect(heap, true));
}

static void heap_stop(void *state)
{
    heap_destroy(state);
}

const struct sonde_plugin heap_plugin = {
    PLUGIN_BUILTIN("nativehook"), .summary = "Allocations and mappings, with their stacks",
    .probe = heap_probe,          .prepare = heap_prepare,
    .start = heap_start,          .run = heap_run,
    .flush = heap_flush,          .stop = heap_stop,
};
