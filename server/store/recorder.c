#include "server/store/recorder.h"

#include <poll.h>
#include <stdio.h>

#include "common/log.h"
#include "common/thread.h"
#include "server/store/parts.h"

enum {
    DEFAULT_PART_MIB = 200,
    DEFAULT_PARTS = 10,
    MOST_PARTS = 1000
};

// After a small batch, let more gather: a trickle then costs a hundred writes a second and not one per record.
#define GATHER_US 10000
#define SMALL_BATCH (64 * KIB)

struct recorder {
    struct recorder_options options;
    pthread_t thread;
    struct parts parts; // The thread's, but for what recorder_start() hands over.

    pthread_mutex_t lock; // Guards everything below.
    pthread_cond_t told;
    enum recorder_phase phase;
    struct sonde_error *error;
    bool started, finishing, keep, early;
    char reason[256];
};

struct sonde_error *recorder_check_config(const Pb__ProfilerSessionConfig *config)
{
    if (!*config->name && !*config->result_file)
        return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                  "an OFFLINE session needs a `result_file`; to stream, set `session_mode` to ONLINE");
    if (config->result_max_size && config->result_max_size * (uint64_t)KIB < STORE_SMALLEST_RECORDING)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "`result_max_size` counts KiB, and must be 0 or at least %zu",
                                  STORE_SMALLEST_RECORDING / KIB);
    if (config->split_file_max_num > MOST_PARTS)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "`split_file_max_num` can be %d at most", MOST_PARTS);
    return *config->name ? recording_name_check(config->name) : NULL;
}

// The thread.

static void report(struct recorder *recorder, enum recorder_phase phase, struct sonde_error *err)
{
    HOLD(&recorder->lock);
    recorder->phase = phase;
    if (recorder->error)
        log_and_drop(sonde_error_wrap(err, "the recording %s", recorder->parts.name.text));
    else
        recorder->error = err;
    bell_ring(recorder->options.state_bell);
}

// False if it is told to finish.
static bool wait_to_be_told(struct recorder *recorder, bool until_started)
{
    HOLD(&recorder->lock);
    while (!recorder->finishing && !(until_started && recorder->started))
        pthread_cond_wait(&recorder->told, &recorder->lock);
    return until_started && recorder->started;
}

static struct sonde_error *update_catalog(struct recorder *recorder, Pb__RecordingInfo__State state, const char *reason)
{
    if (!recorder->options.store)
        return NULL;
    const Pb__SessionHeader *header = recorder->parts.header;
    Pb__RecordingInfo info = PB__RECORDING_INFO__INIT;
    info.name = recorder->parts.name.text;
    info.owner = header->owner;
    info.state = state;
    info.reason = (char *)reason;
    info.started = header->clocks->realtime;
    info.duration = state == PB__RECORDING_INFO__STATE__RECORDING ? 0 : clock_boottime() - header->clocks->boottime;
    info.sources = header->sources;
    info.n_sources = header->n_sources;
    info.labels = header->labels;
    info.n_labels = header->n_labels;
    return store_update(recorder->options.store, &info);
}

// Until every outbox has ended.
static struct sonde_error *drain(struct recorder *recorder)
{
    struct bell *bell = recorder->options.data_bell;
    size_t small_batch = feed_small_batch(&recorder->parts.feed, SMALL_BATCH);
    for (;;) {
        struct feed_result result;
        size_t written;
        bell_arm(bell);
        TRY(parts_write(&recorder->parts, &result, &written));
        if (result.ended)
            return NULL;
        if (!result.caught_up)
            continue;
        if (written && written < small_batch && small_batch == SMALL_BATCH)
            usleep(GATHER_US);
        poll(&(struct pollfd){ .fd = bell->fd, .events = POLLIN }, 1, -1);
        bell_quiet(bell);
    }
}

static void close_recording(struct recorder *recorder, const struct sonde_error *halt)
{
    // The loop no longer changes these.
    bool early = halt ? halt->code != SONDE_OUT_OF_RANGE : recorder->early;
    const char *reason = halt ? halt->message : recorder->reason;
    AUTO(sonde_error) err = recorder->options.flight ? NULL : parts_finish(&recorder->parts, halt);
    if (err && !halt)
        reason = err->message;
    log_and_drop(update_catalog(
        recorder, early || err ? PB__RECORDING_INFO__STATE__ENDED_EARLY : PB__RECORDING_INFO__STATE__FINISHED, reason));
}

// False if it leaves nothing to keep.
static bool record(struct recorder *recorder)
{
    if (!wait_to_be_told(recorder, true))
        return false;
    struct flight *flight = recorder->options.flight;
    struct sonde_error *err = flight ? NULL : parts_begin(&recorder->parts);
    if (!err)
        err = update_catalog(recorder, PB__RECORDING_INFO__STATE__RECORDING, "");
    if (err) {
        report(recorder, RECORDER_READY, err);
        return false;
    }
    report(recorder, RECORDER_WRITING, NULL);
    AUTO(sonde_error) halt = flight ? flight_run(flight, &recorder->parts) : drain(recorder);
    if (halt)
        report(recorder, RECORDER_WRITING, sonde_error_copy(halt));
    wait_to_be_told(recorder, false);
    if (recorder->keep)
        close_recording(recorder, halt);
    return recorder->keep;
}

static void *run_thread(void *argument)
{
    struct recorder *recorder = argument;
    struct parts *parts = &recorder->parts;
    const Pb__ProfilerSessionConfig *config = recorder->options.config;
    struct recording_name after_file = recording_name_from_path(config->result_file);
    struct sonde_error *err = !parts->store ? NULL
                                            : store_begin(parts->store, *config->name ? config->name : after_file.text,
                                                          *config->name, &parts->name, &parts->dir_fd);
    if (!err) {
        report(recorder, RECORDER_READY, NULL);
        if (!record(recorder) && parts->store)
            store_abandon(parts->store, parts->name.text);
    }
    report(recorder, RECORDER_ENDED, err);
    return NULL;
}

// The loop's side.

static struct parts_limits limits_of(const struct recorder_options *options)
{
    const Pb__ProfilerSessionConfig *config = options->config;
    uint64_t part_mib = config->split_file_max_size_mb ? config->split_file_max_size_mb : DEFAULT_PART_MIB;
    return (struct parts_limits){
        .max_size = config->result_max_size * (uint64_t)KIB,
        .part_size = config->split_file ? part_mib * MIB : 0,
        .max_parts = config->split_file_max_num ? config->split_file_max_num : DEFAULT_PARTS,
        .share = options->store ? grant_share(options->grant, store_quota(options->store)) : 0,
    };
}

struct sonde_error *recorder_create(const struct recorder_options *options, struct recorder **ret)
{
    AUTO_FREE struct recorder *recorder = malloc(sizeof *recorder);
    if (!recorder)
        return sonde_error_no_memory();
    *recorder = (struct recorder){
        .options = *options,
        .parts = { .store = options->store, .dir_fd = -1, .limits = limits_of(options) },
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .told = PTHREAD_COND_INITIALIZER,
    };
    TRY(thread_start("recorder", run_thread, recorder, &recorder->thread));
    *ret = TAKE(recorder);
    return NULL;
}

void recorder_destroy(struct recorder *recorder)
{
    if (!recorder)
        return;
    pthread_join(recorder->thread, NULL);
    parts_deinit(&recorder->parts);
    sonde_error_destroy(recorder->error);
    free(recorder);
}

void recorder_start(struct recorder *recorder, Pb__SessionHeader *header, struct buf *configs, struct feed *feed)
{
    HOLD(&recorder->lock);
    recorder->parts.header = header;
    recorder->parts.configs = *configs;
    recorder->parts.feed = *feed;
    *configs = (struct buf){ 0 };
    *feed = (struct feed){ 0 };
    recorder->started = true;
    pthread_cond_signal(&recorder->told);
}

void recorder_finish(struct recorder *recorder, const char *reason, bool early)
{
    HOLD(&recorder->lock);
    if (recorder->finishing)
        return;
    recorder->finishing = true;
    recorder->keep = reason != NULL;
    recorder->early = early;
    snprintf(recorder->reason, sizeof recorder->reason, "%s", reason ? reason : "");
    pthread_cond_signal(&recorder->told);
}

struct recorder_report recorder_report(struct recorder *recorder)
{
    HOLD(&recorder->lock);
    return (struct recorder_report){ recorder->phase, recorder->parts.name.text, recorder->error };
}
