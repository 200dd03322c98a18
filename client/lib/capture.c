#include "client/lib/client.h"
#include "common/loop.h"
#include "common/text.h"

struct sonde_capture {
    struct sonde_client *client;
    struct sonde_capture_options options;
    struct sonde_writer *writer; // May be NULL.
    struct sonde_recording *recording;
    struct event *timeout;
    bool wake, ended;
    struct sonde_error *error; // The first one.
};

static void keep_error(struct sonde_capture *capture, struct sonde_error *err)
{
    if (capture->error)
        sonde_error_destroy(err);
    else
        capture->error = err;
}

static void on_config_warning(void *capture, const char *message)
{
    keep_error(capture, sonde_error_create(SONDE_INVALID_ARGUMENT, "%s", message));
}

static struct sonde_error *on_started(void *argument, struct sonde_bytes response)
{
    struct sonde_capture *capture = argument;
    capture->wake = true;
    return NULL;
}

static struct sonde_error *on_record(void *argument, const struct sonde_record *record)
{
    struct sonde_capture *capture = argument;
    if (strcmp(record->name, SONDE_RECORD_JOURNAL) == 0) {
        AUTO_PB(Pb__JournalEntry) entry = NULL;
        TRY(message_unpack(&pb__journal_entry__descriptor, bytes_of_public(record->payload), &entry));
        if (entry->kind == PB__JOURNAL_ENTRY__KIND__SOURCE_FAILED)
            keep_error(capture, sonde_error_create(SONDE_ABORTED, "%s failed: %s", entry->source, entry->text));
        else if (entry->kind == PB__JOURNAL_ENTRY__KIND__STOPPED && entry->failed)
            keep_error(capture, sonde_error_create(SONDE_ABORTED, "the session ended early: %s", entry->text));
    }
    if (capture->writer)
        TRY(sonde_writer_add(capture->writer, record));
    return capture->options.record ? capture->options.record(capture->options.context, record) : NULL;
}

static struct sonde_error *on_commit(void *argument)
{
    struct sonde_capture *capture = argument;
    return capture->writer ? sonde_writer_commit(capture->writer) : NULL;
}

static void finish_file(struct sonde_capture *capture)
{
    if (!capture->writer)
        return;
    keep_error(capture, sonde_writer_commit(capture->writer));
    keep_error(capture, sonde_writer_finish(capture->writer));
    sonde_writer_destroy(TAKE(capture->writer));
}

static void on_ended(void *argument, struct sonde_error *err)
{
    struct sonde_capture *capture = argument;
    if (err) {
        sonde_error_destroy(capture->error);
        capture->error = err;
    }
    finish_file(capture);
    capture->wake = capture->ended = true;
}

static void on_timeout(evutil_socket_t fd, short what, void *argument)
{
    struct sonde_capture *capture = argument;
    capture->wake = true;
}

static struct sonde_error *run(struct sonde_capture *capture)
{
    capture->wake = capture->ended;
    return client_wait(capture->client, capture, &capture->wake);
}

struct sonde_error *sonde_capture_start(struct sonde_client *client, const char *config,
                                        const struct sonde_capture_options *options, struct sonde_capture **ret)
{
    static const struct sonde_recording_callbacks callbacks = {
        .size = sizeof callbacks,
        .started = on_started,
        .record = on_record,
        .commit = on_commit,
        .ended = on_ended,
    };
    AUTO(sonde_capture) capture = calloc(1, sizeof *capture);
    if (!capture || !(capture->timeout = evtimer_new(sonde_client_base(client), on_timeout, capture)))
        return sonde_error_no_memory();
    capture->client = client;
    TRY(API_READ(&capture->options, options));
    SCOPED(sonde_bytes) request = { 0 };
    struct sonde_config_options strict = { .size = sizeof strict, .warn = on_config_warning, .context = capture };
    TRY(sonde_config_parse(config, strlen(config), &strict, &request));
    TRY(TAKE(capture->error));
    if (capture->options.path)
        TRY(sonde_writer_create(capture->options.path, &capture->writer));
    TRY(sonde_recording_create(client, request, &callbacks, capture, &capture->recording));
    TRY(run(capture));
    if (capture->ended)
        TRY(TAKE(capture->error));
    *ret = TAKE(capture);
    return NULL;
}

struct sonde_error *sonde_capture_wait(struct sonde_capture *capture, int timeout_ms, bool *ended)
{
    if (timeout_ms >= 0)
        timer_set(capture->timeout, (uint64_t)timeout_ms * NS_PER_MS);
    struct sonde_error *err = run(capture);
    event_del(capture->timeout);
    if (ended)
        *ended = capture->ended;
    return err || !capture->ended || !capture->error ? err : sonde_error_copy(capture->error);
}

struct sonde_error *sonde_capture_stop(struct sonde_capture *capture)
{
    sonde_recording_stop(capture->recording);
    return sonde_capture_wait(capture, -1, NULL);
}

void sonde_capture_destroy(struct sonde_capture *capture)
{
    if (!capture)
        return;
    sonde_recording_destroy(capture->recording);
    finish_file(capture);
    event_destroy(capture->timeout);
    sonde_error_destroy(capture->error);
    free(capture);
}

struct sonde_recording *sonde_capture_recording(const struct sonde_capture *capture)
{
    return capture->recording;
}
