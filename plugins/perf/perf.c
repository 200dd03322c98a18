// perf-plugin, and hiperf-plugin, which is the same with hiprofiler's config.
#include <stdio.h>

#include "common/clock.h"
#include "common/procfs.h"
#include "plugins/builtin.h"
#include "plugins/perf/follow.h"
#include "plugins/perf/record_args.h"
#include "plugins/support/bridge.h"

#define SEND_PERIOD (100 * NS_PER_MS)
#define TIDY_PERIOD NS_PER_S

struct perf {
    const struct sonde_host *host;
    struct perf_settings settings;
    struct taps taps;
    struct collector collector;
    struct follower follower;
    VEC(struct pollfd) polled;
    uint64_t tidy_due;
    uint64_t end_due; // By the config's duration.
    bool has_ended;
};

static void perf_destroy(struct perf *perf)
{
    if (!perf)
        return;
    vec_deinit(&perf->polled);
    follower_deinit(&perf->follower);
    collector_deinit(&perf->collector);
    taps_deinit(&perf->taps);
    perf_settings_deinit(&perf->settings);
    free(perf);
}
DEFINE_AUTO(perf)

// The thread itself if it is not there, which then gets the usual error.
static int32_t process_of_thread(int32_t tid)
{
    SCOPED(buf) status = { 0 };
    char path[32];
    uint64_t pid;
    snprintf(path, sizeof path, "/proc/%d/status", tid);
    return proc_read(AT_FDCWD, path, &status) && proc_number(buf_bytes(&status), "Tgid", &pid) ? (int32_t)pid : tid;
}

static int authorize_targets(const struct sonde_host *host, const Pb__PerfConfig *config)
{
    int status = SONDE_PLUGIN_OK;
    for (size_t i = 0; !status && i < config->n_pids; i++)
        status = host->authorize(host, config->pids[i], NULL, false);
    for (size_t i = 0; !status && i < config->n_tids; i++)
        status = host->authorize(host, process_of_thread(config->tids[i]), NULL, false);
    for (size_t i = 0; !status && i < config->n_process_names; i++)
        status = host->authorize(host, 0, config->process_names[i], false);
    return status;
}

static struct sonde_error *perf_create(const struct sonde_host *host, Pb__PerfConfig **config, void **state)
{
    AUTO(perf) perf = calloc(1, sizeof *perf);
    if (!perf)
        return sonde_error_no_memory();
    perf->host = host;
    perf->follower.collector = &perf->collector;
    TRY(perf_settings_init(&perf->settings, host, TAKE(*config)));
    TRY(taps_init(&perf->taps, host, &perf->settings));
    TRY(collector_init(&perf->collector, host, &perf->taps));
    VEC_EACH(slot, &perf->taps.cpus) {
        if (!vec_push(&perf->polled, (struct pollfd){ .fd = slot->ring_fd, .events = POLLIN }))
            return sonde_error_no_memory();
    }
    *state = TAKE(perf);
    return NULL;
}

// `err` is from making `*config`.
static int prepare_with(const struct sonde_host *host, struct sonde_error *err, Pb__PerfConfig **config, void **state)
{
    int status = err ? plugin_status(host, err) : authorize_targets(host, *config);
    return status ? status : plugin_status(host, perf_create(host, config, state));
}

static int perf_prepare(const struct sonde_host *host, const void *data, size_t size, void **state)
{
    AUTO_PB(Pb__PerfConfig) config = NULL;
    return prepare_with(host, plugin_unpack_config(&pb__perf_config__descriptor, data, size, &config), &config, state);
}

static int hiperf_prepare(const struct sonde_host *host, const void *data, size_t size, void **state)
{
    AUTO_PB(Pb__HiperfPluginConfig) hiperf = NULL;
    AUTO_PB(Pb__PerfConfig) config = NULL;
    struct sonde_error *err = plugin_unpack_config(&pb__hiperf_plugin_config__descriptor, data, size, &hiperf);
    return prepare_with(host, err ? err : record_args_translate(host, hiperf, &config), &config, state);
}

static int perf_probe(const struct sonde_host *host)
{
    return plugin_status(host, perf_settings_probe(host));
}

static int perf_start(void *state)
{
    struct perf *perf = state;
    uint64_t now = clock_boottime(), duration = perf->settings.config->duration_ms * NS_PER_MS;
    perf->tidy_due = now + TIDY_PERIOD;
    perf->end_due = duration ? now + duration : SONDE_FOREVER;
    VEC_EACH(slot, &perf->taps.cpus)
        slot->last_time = now;
    return plugin_status(perf->host, follower_update(&perf->follower));
}

// No sample is taken after this, so that every one is either sent or counted.
static struct sonde_error *end_sampling(struct perf *perf)
{
    struct collector *collector = &perf->collector;
    if (perf->has_ended)
        return NULL;
    perf->has_ended = true;
    taps_disable(&perf->taps);
    TRY(collector_drain(collector));
    collector_settle_loss(collector);
    VEC_EACH(slot, &perf->taps.cpus) {
        if (perf->settings.whole_system && !slot->tap.outlets.count)
            batch_add_gap(&collector->batch, PB__PERF_GAP__REASON__OFFLINE, slot->cpu, slot->alive_at,
                          collector->drained_to, 0);
    }
    return collector_cut_waits(collector, true);
}

static struct sonde_error *tidy(struct perf *perf)
{
    struct collector *collector = &perf->collector;
    perf->tidy_due = collector->drained_to + TIDY_PERIOD;
    TRY(collector_cut_waits(collector, false));
    taps_close_spent(&perf->taps);
    perf_tasks_sweep(&collector->tasks, collector->drained_to);
    return NULL;
}

static struct sonde_error *send_batch(struct perf *perf)
{
    struct collector *collector = &perf->collector;
    TRY(perf->has_ended ? collector_drain(collector) : follower_update(&perf->follower));
    if (collector->drained_to >= perf->end_due)
        TRY(end_sampling(perf));
    if (collector->drained_to >= perf->tidy_due)
        TRY(tidy(perf));
    return batch_send(&collector->batch, collector->drained_to);
}

static struct sonde_error *collect(struct perf *perf)
{
    const struct sonde_host *host = perf->host;
    uint64_t due = clock_boottime() + SEND_PERIOD;
    while (host->wait(host, perf->polled.items, perf->polled.count, perf->has_ended ? due : MIN(due, perf->end_due))) {
        uint64_t now = clock_boottime();
        if (now < due && (perf->has_ended || now < perf->end_due)) {
            TRY(collector_drain(&perf->collector));
        } else {
            TRY(send_batch(perf));
            due = now + SEND_PERIOD;
        }
    }
    return end_sampling(perf);
}

static int perf_run(void *state)
{
    struct perf *perf = state;
    return plugin_status(perf->host, collect(perf));
}

static int perf_flush(void *state)
{
    struct perf *perf = state;
    struct collector *collector = &perf->collector;
    struct sonde_error *err = collector_drain(collector);
    if (!err)
        err = collector_cut_waits(collector, false);
    return plugin_status(perf->host, err ? err : batch_send(&collector->batch, collector->drained_to));
}

static void perf_stop(void *state)
{
    perf_destroy(state);
}

const struct sonde_plugin perf_plugin = {
    PLUGIN_BUILTIN("perf-plugin"), .summary = "CPU samples with whole call stacks, and off-CPU time",
    .probe = perf_probe,           .prepare = perf_prepare,
    .start = perf_start,           .run = perf_run,
    .flush = perf_flush,           .stop = perf_stop,
};

const struct sonde_plugin hiperf_plugin = {
    PLUGIN_BUILTIN("hiperf-plugin"),
    .summary = "perf-plugin, configured with hiperf's record_args",
    .probe = perf_probe,
    .prepare = hiperf_prepare,
    .start = perf_start,
    .run = perf_run,
    .flush = perf_flush,
    .stop = perf_stop,
};
