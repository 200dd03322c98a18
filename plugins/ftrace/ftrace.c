// ftrace-plugin: kernel tracepoints and trace markers, from a tracefs instance of the session's own.
#include <sys/stat.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/procfs.h"
#include "plugins/builtin.h"
#include "plugins/ftrace/choice.h"
#include "plugins/ftrace/drain.h"
#include "plugins/ftrace/instance.h"
#include "plugins/ftrace/markers.h"
#include "plugins/ftrace/tuning.h"
#include "plugins/support/bridge.h"
#include "plugins/support/tracefs.h"

// Before Linux 6.1, poll() reports a buffer as soon as it holds one event. This keeps us from spinning there.
#define LEAST_PAUSE (5 * NS_PER_MS)
// An event is stamped before it can be read, and a virtual CPU may be kept waiting in between.
#define COMMIT_SLACK (50 * NS_PER_MS)
#define FIRST_PID_NAMESPACE 0xeffffffc // Its inode number, in every kernel.

#define IN_CONTAINER                                                                                                   \
    "sonded is in a pid namespace: events carry the host's ids, and threads from before the recording have no process"

struct ftrace {
    const struct sonde_host *host;
    Pb__TracePluginConfig *config;
    int top_fd, cpus_fd;
    struct choice choice;
    enum marker_way marker_way;
    struct instance instance;
    struct drain drain;
    VEC(struct pollfd) polled;
    struct buf online_cpus;
    bool finished;
};

static void ftrace_stop(void *state)
{
    struct ftrace *ftrace = state;
    drain_deinit(&ftrace->drain);
    instance_deinit(&ftrace->instance);
    choice_deinit(&ftrace->choice);
    vec_deinit(&ftrace->polled);
    buf_deinit(&ftrace->online_cpus);
    close_fd(&ftrace->cpus_fd);
    close_fd(&ftrace->top_fd);
    message_destroy(ftrace->config);
    free(ftrace);
}

static struct sonde_error *open_tracefs(const struct sonde_host *host, int *ret)
{
    if (!host->has_system_grant(host))
        return sonde_error_create(SONDE_PERMISSION_DENIED,
                                  "tracepoints show the whole system, which takes the 'system' grant; use an admin's "
                                  "certificate or root, or have it granted in sonded's config");
    return tracefs_open(host->root, ret);
}

// -1 if /proc has other ids than the kernel's events.
static int open_proc(const struct sonde_host *host)
{
    AUTO_FD fd = plugin_open_dir(host, "/proc");
    struct stat status;
    if (fstatat(fd, "self/ns/pid", &status, 0) < 0 || status.st_ino == FIRST_PID_NAMESPACE)
        return take_fd(&fd);
    host->note(host, IN_CONTAINER);
    return -1;
}

// One format among many that cannot be read need not cost the recording.
static struct sonde_error *compile_plans(struct ftrace *ftrace)
{
    struct drain *drain = &ftrace->drain;
    VEC_EACH(tracepoint, &ftrace->choice.tracepoints) {
        if (!tracepoint->wanted && !tracepoint->names_thread)
            continue;
        AUTO(sonde_error) err =
            plans_add(&drain->plans, ftrace->top_fd, &drain->own.layout, tracepoint->path, tracepoint->wanted);
        if (!err)
            continue;
        if (err->code == SONDE_RESOURCE_EXHAUSTED)
            return TAKE(err);
        ftrace->host->note(ftrace->host, "%s; recording without it", err->message);
        tracepoint->wanted = tracepoint->names_thread = false;
    }
    return NULL;
}

static void load_functions(struct ftrace *ftrace)
{
    const struct sonde_host *host = ftrace->host;
    bool needed = ftrace->config->parse_ksyms;
    VEC_EACH(plan, &ftrace->drain.plans.by_id)
        needed |= ftrace->config->name_addresses && *plan && (*plan)->has_address;
    if (!needed)
        return;
    struct output *output = &ftrace->drain.output;
    AUTO(sonde_error) err = output_load_functions(output, host->root);
    if (err || !output->functions.entries.count)
        host->note(host, "kernel addresses stay unnamed: %s",
                   err ? err->message : "/proc/kallsyms hides them; set kernel.kptr_restrict to 1");
}

static struct sonde_error *focus_on_targets(struct ftrace *ftrace)
{
    const struct sonde_host *host = ftrace->host;
    if (!ftrace->choice.has_syscalls_by_category || !host->is_targeted(host))
        return NULL;
    if (ftrace->drain.threads.proc_fd >= 0)
        return focus_init(&ftrace->drain.focus) ? NULL : sonde_error_no_memory();
    host->note(host, "the target's id on the host is unknown, so the system calls of every process are recorded");
    return NULL;
}

static struct sonde_error *set_up(struct ftrace *ftrace, const void *encoded, size_t size)
{
    const struct sonde_host *host = ftrace->host;
    struct drain *drain = &ftrace->drain;
    TRY(plugin_unpack_config(&pb__trace_plugin_config__descriptor, encoded, size, &ftrace->config));
    TRY(open_tracefs(host, &ftrace->top_fd));
    TRY(tuning_resolve(ftrace->config, host));
    TRY(choice_init(&ftrace->choice, host, ftrace->top_fd, ftrace->config));
    ftrace->marker_way = markers_find_way(host, ftrace->top_fd);
    TRY(instance_init(&ftrace->instance, ftrace->top_fd, markers_switches(ftrace->marker_way)));
    TRY(choice_set_filters(&ftrace->choice, ftrace->instance.fd));
    TRY(tuning_apply(ftrace->config, ftrace->instance.fd));
    TRY(kernel_ring_init(&drain->own, ftrace->instance.fd, host->root));
    TRY(compile_plans(ftrace));
    load_functions(ftrace);
    ftrace->cpus_fd = plugin_open_dir(host, "/sys/devices/system/cpu");
    drain->threads.proc_fd = open_proc(host);
    drain->output.host = host;
    drain->output.plans = &drain->plans;
    drain->output.threshold = ftrace->config->flush_threshold_kb * KIB;
    drain->output.monotonic = strcmp(ftrace->config->clock, "mono") == 0;
    return focus_on_targets(ftrace);
}

static int ftrace_prepare(const struct sonde_host *host, const void *config, size_t size, void **state)
{
    struct ftrace *ftrace = malloc(sizeof *ftrace);
    if (!ftrace)
        return plugin_status(host, sonde_error_no_memory());
    *ftrace = (struct ftrace){ .host = host,
                               .top_fd = -1,
                               .cpus_fd = -1,

                               .instance.fd = -1,
                               .drain = DRAIN_INIT };
    int status = plugin_status(host, set_up(ftrace, config, size));
    if (status)
        ftrace_stop(ftrace);
    else
        *state = ftrace;
    return status;
}

// The lanes go on by themselves. This marks the gap.
static void watch_online_cpus(struct ftrace *ftrace)
{
    SCOPED(buf) now = { 0 };
    struct buf *before = &ftrace->online_cpus;
    if (!proc_read(ftrace->cpus_fd, "online", &now) || !now.size)
        return;
    now.size--;
    if (before->size && strcmp(buf_string(before), buf_string(&now)) != 0)
        ftrace->host->note(ftrace->host, "the online CPUs have changed from %s to %s", buf_string(before),
                           buf_string(&now));
    buf_clear(before);
    buf_append(before, now.data, now.size);
}

static struct sonde_error *begin(struct ftrace *ftrace)
{
    struct drain *drain = &ftrace->drain;
    focus_update(&drain->focus, ftrace->host); // A command may be gone by the first round.
    TRY(output_begin(&drain->output, &drain->own, ftrace->config->parse_ksyms));
    TRY(markers_start(ftrace->marker_way, ftrace->top_fd, drain));
    TRY(choice_enable(&ftrace->choice, ftrace->host, ftrace->instance.fd));
    // In this order, every thread that runs from `start` on is in /proc or has its birth in the buffer.
    if (!threads_scan(&drain->threads) ||
        !vec_reserve(&ftrace->polled, drain->own.lanes.count + drain->top.lanes.count))
        return sonde_error_no_memory();
    watch_online_cpus(ftrace);
    drain->start = clock_boottime();
    return NULL;
}

static int ftrace_start(void *state)
{
    struct ftrace *ftrace = state;
    const struct sonde_host *host = ftrace->host;
    SCOPED(buf) effective = { 0 };
    message_pack(&ftrace->config->base, &effective);
    int status = plugin_status(host, effective.failed ? sonde_error_no_memory() : begin(ftrace));
    return status ? status : host->effective_config(host, effective.data, effective.size);
}

static struct sonde_error *collect(struct ftrace *ftrace, uint64_t now, bool flush)
{
    struct output *output = &ftrace->drain.output;
    TRY(drain_until(&ftrace->drain, now));
    // Any other recording names all the processes that it has seen, at its end.
    if (plugin_is_in_flight_recorder(ftrace->host))
        threads_sweep(&ftrace->drain.threads);
    if (flush)
        TRY(output_flush(output));
    uint64_t complete = output->events ? output->oldest : now;
    ftrace->host->watermark(ftrace->host, complete - MIN(complete, COMMIT_SLACK));
    return NULL;
}

// Until a buffer fills, or the deadline. False when the session stops.
static bool wait_for_events(struct ftrace *ftrace, uint64_t now, uint64_t deadline)
{
    const struct sonde_host *host = ftrace->host;
    const struct kernel_ring *rings[] = { &ftrace->drain.own, &ftrace->drain.top };
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(rings); i++)
        VEC_EACH(lane, &rings[i]->lanes)
            if (!lane->absent)
                ftrace->polled.items[count++] = (struct pollfd){ .fd = lane->fd, .events = POLLIN };
    return host->wait(host, NULL, 0, now + LEAST_PAUSE) && host->wait(host, ftrace->polled.items, count, deadline);
}

static struct sonde_error *run(struct ftrace *ftrace)
{
    uint64_t period = ftrace->config->trace_period_ms * NS_PER_MS;
    uint64_t interval = ftrace->config->flush_interval_ms * NS_PER_MS;
    uint64_t now, flush_due = clock_boottime() + interval;
    do {
        now = clock_boottime();
        watch_online_cpus(ftrace);
        TRY(collect(ftrace, now, now >= flush_due));
        flush_due = now >= flush_due ? now + interval : flush_due;
    } while (wait_for_events(ftrace, now, MIN(now + period, flush_due)));
    // The instance stays on until it is removed: stopping it could make a marker that is being written fail.
    ftrace->finished = true;
    return drain_finish(&ftrace->drain, clock_boottime());
}

static int ftrace_run(void *state)
{
    struct ftrace *ftrace = state;
    return plugin_status(ftrace->host, run(ftrace));
}

static struct sonde_error *flush(struct ftrace *ftrace)
{
    TRY(collect(ftrace, clock_boottime(), true));
    return plugin_is_in_flight_recorder(ftrace->host)
               ? output_name_processes(&ftrace->drain.output, &ftrace->drain.threads)
               : NULL;
}

static int ftrace_flush(void *state)
{
    struct ftrace *ftrace = state;
    return plugin_status(ftrace->host, ftrace->finished ? NULL : flush(ftrace));
}

static int ftrace_probe(const struct sonde_host *host)
{
    AUTO_FD top_fd = -1;
    struct page_layout layout;
    struct sonde_error *err = open_tracefs(host, &top_fd);
    if (err || (err = plan_page_layout(top_fd, &layout)))
        return plugin_status(host, err);
    if (!tracefs_has(top_fd, "events/sched/sched_switch"))
        host->note(host, "there are no scheduler events; build the kernel with CONFIG_EVENT_TRACING");
    if (!tracefs_has(top_fd, "events/raw_syscalls"))
        host->note(host, "there are no system call events; --syscalls will not work");
    if (markers_find_way(host, top_fd) == MARKERS_TOP_LEVEL)
        host->note(host, "this kernel keeps trace markers in the top-level buffer, so a recording empties that");
    int proc_fd = open_proc(host);
    close_fd(&proc_fd);
    return SONDE_PLUGIN_OK;
}

static void ftrace_recover(const char *root)
{
    AUTO_FD top_fd = -1;
    AUTO(sonde_error) unreachable = tracefs_open(root, &top_fd);
    if (!unreachable)
        log_and_drop(instance_remove_orphans(top_fd));
    spool_recover(root);
}

const struct sonde_plugin ftrace_plugin = {
    PLUGIN_BUILTIN("ftrace-plugin"), .summary = "Scheduling, any other kernel tracepoint, and programs' trace markers",
    .probe = ftrace_probe,           .prepare = ftrace_prepare,
    .start = ftrace_start,           .run = ftrace_run,
    .flush = ftrace_flush,           .stop = ftrace_stop,
    .recover = ftrace_recover,
};
