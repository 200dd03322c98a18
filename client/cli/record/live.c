#include "client/cli/record/live.h"

#include <errno.h>

#include "client/cli/record/sink.h"
#include "client/cli/record/status_line.h"
#include "client/cli/signals.h"
#include "common/file.h"
#include "common/log.h"
#include "common/loop.h"
#include "proto/plugin_schemas.h"

#define TICK (200 * NS_PER_MS)
// After Ctrl-C: how long a dead link is waited for, and how long a command that has got it too may take to exit.
#define LINK_PATIENCE (3 * NS_PER_S)
#define COMMAND_PATIENCE (2 * NS_PER_S)
// A terminal and a parent may both pass on one Ctrl-C.
#define SAME_SIGNAL (200 * NS_PER_MS)

struct live {
    struct remote *remote;
    const Pb__CreateSessionRequest *request;
    struct local_command *command;
    struct live_observer *observer;
    struct sink sink;
    struct sonde_recording *recording;
    struct status_line status;
    struct ending_signals signals;
    struct event *tick, *child_signal;

    int signal_number; // The first that asked us to stop.
    uint64_t signalled_at;
    bool failed_here; // The error is this machine's, and not the device's.
    bool source_failed, stopped_early, command_failed;
    struct sonde_error *error;
};

static void live_deinit(struct live *live)
{
    ending_signals_deinit(&live->signals);
    event_destroy(TAKE(live->child_signal));
    event_destroy(TAKE(live->tick));
    sonde_recording_destroy(TAKE(live->recording));
    sink_deinit(&live->sink);
}

static struct sonde_error *own_error(struct live *live, struct sonde_error *err)
{
    live->failed_here |= err != NULL;
    return err;
}

static bool has_stdout(const struct live *live)
{
    return !live->observer || !live->observer->owns_stdout;
}

static bool is_flight_recorder(const struct live *live)
{
    return live->request->session_config->flight_recorder;
}

static void stop_if_command_exited(struct live *live)
{
    if (!local_command_has_exited(live->command))
        return;
    SCOPED(buf) entry = { 0 };
    message_pack(&live->command->exit.entry.base, &entry);
    sonde_recording_command_exited(live->recording, public_bytes(buf_bytes(&entry)));
}

static struct sonde_error *on_started(void *argument, struct sonde_bytes encoded)
{
    struct live *live = argument;
    AUTO_PB(Pb__StartSessionResponse) response = NULL;
    TRY(message_unpack(&pb__start_session_response__descriptor, bytes_of_public(encoded), &response));
    // A local command has the terminal to itself, and an armed recorder has nothing to show.
    bool has_command = live->command->launch.pid;
    status_line_begin(&live->status, !is_flight_recorder(live) && has_stdout(live) &&
                                         (!has_command || (isatty(STDERR_FILENO) && !isatty(STDOUT_FILENO))));
    timer_set(live->tick, TICK);
    if (has_command)
        return own_error(live, local_command_release(live->command, response));
    const Pb__SessionTarget *target = live->request->target;
    bool ends_by_itself = live->request->session_config->sample_duration || (target && target->launch);
    sink_announce(&live->sink, live->recording, remote_label(live->remote), ends_by_itself);
    return NULL;
}

static struct sonde_error *show_journal_entry(struct live *live, struct bytes payload)
{
    AUTO_PB(Pb__JournalEntry) entry = NULL;
    TRY(message_unpack(&pb__journal_entry__descriptor, payload, &entry));
    status_line_erase(&live->status);
    if (entry->kind == PB__JOURNAL_ENTRY__KIND__NOTE) {
        log_info("note: %s: %s", plugin_label(entry->source).text, entry->text);
    } else if (entry->kind == PB__JOURNAL_ENTRY__KIND__TRIGGER) {
        log_info("trigger: %s: %s", entry->source, entry->text);
    } else if (entry->kind == PB__JOURNAL_ENTRY__KIND__SOURCE_FAILED) {
        log_error("%s failed: %s", plugin_label(entry->source).text, entry->text);
        live->source_failed = true;
    } else if (entry->kind == PB__JOURNAL_ENTRY__KIND__COMMAND_EXITED && entry->failed && !live->command->running) {
        log_error("%s", entry->text);
        live->command_failed = true;
    } else if (entry->kind == PB__JOURNAL_ENTRY__KIND__STOPPED && entry->failed) {
        log_warning("the session ended early: %s", entry->text);
        live->stopped_early = true;
    } else if (entry->kind == PB__JOURNAL_ENTRY__KIND__STOPPED && is_flight_recorder(live)) {
        log_info("stopping, because %s", entry->text);
    }
    return NULL;
}

static struct sonde_error *pass_on_output(struct live *live, struct bytes payload)
{
    AUTO_PB(Pb__CommandOutput) output = NULL;
    TRY(message_unpack(&pb__command_output__descriptor, payload, &output));
    int fd = output->fd == STDERR_FILENO ? STDERR_FILENO : STDOUT_FILENO;
    status_line_erase(&live->status);
    if (output->data.len && (fd == STDERR_FILENO || isatty(fd)))
        live->status.mid_line = output->data.data[output->data.len - 1] != '\n';
    // A reader such as `head` may leave early. That is no reason to lose the trace.
    if (!file_write_all(fd, output->data.data, output->data.len) && errno != EPIPE)
        return own_error(live, sonde_error_errno("write the command's output"));
    return NULL;
}

static struct sonde_error *on_record(void *argument, const struct sonde_record *record)
{
    struct live *live = argument;
    if (strcmp(record->name, SONDE_RECORD_JOURNAL) == 0)
        TRY(show_journal_entry(live, bytes_of_public(record->payload)));
    else if (strcmp(record->name, SONDE_RECORD_OUTPUT) == 0 && has_stdout(live))
        TRY(pass_on_output(live, bytes_of_public(record->payload)));
    else
        status_line_observe(&live->status, record);
    if (live->observer)
        live->observer->record(live->observer->context, record);
    return own_error(live, sink_add(&live->sink, record));
}

static struct sonde_error *on_commit(void *argument)
{
    struct live *live = argument;
    return own_error(live, sink_commit(&live->sink));
}

static void on_link_changed(void *argument, const struct sonde_error *reason)
{
    struct live *live = argument;
    status_line_erase(&live->status);
    // The summary counts the rest.
    if (reason && sonde_recording_progress(live->recording)->redials < 3)
        log_warning("lost the link (%s); redialling", reason->message);
}

static void on_ended(void *argument, struct sonde_error *err)
{
    struct live *live = argument;
    live->error = live->failed_here ? err : remote_blame(live->remote, err);
    event_base_loopbreak(live->remote->base);
}

static const struct sonde_recording_callbacks callbacks = {
    .size = sizeof callbacks,
    .started = on_started,
    .record = on_record,
    .commit = on_commit,
    .link_changed = on_link_changed,
    .ended = on_ended,
};

static void on_tick(evutil_socket_t fd, short what, void *argument)
{
    struct live *live = argument;
    const struct sonde_progress *progress = sonde_recording_progress(live->recording);
    status_line_show(&live->status, live->recording, sink_size(&live->sink));
    if (live->signal_number && progress->link_is_down && clock_boottime() - live->signalled_at > LINK_PATIENCE)
        sonde_recording_abort(live->recording,
                              sonde_error_create(SONDE_UNAVAILABLE, "stopped while the link was down"));
}

static void on_signal(evutil_socket_t signal_number, short what, void *argument)
{
    struct live *live = argument;
    if (signal_number == SIGCHLD) {
        stop_if_command_exited(live);
    } else if (!live->signal_number) {
        live->signal_number = signal_number;
        live->signalled_at = clock_boottime();
        sonde_recording_stop(live->recording);
    } else if (clock_boottime() - live->signalled_at > SAME_SIGNAL) {
        sonde_recording_abort(live->recording,
                              own_error(live, sonde_error_create(SONDE_CANCELLED, "did not wait for the rest")));
    }
}

static struct sonde_error *set_up(struct live *live, const char *path)
{
    struct event_base *base = live->remote->base;
    // The command was forked before, and keeps what it inherited.
    TRY(ending_signals_watch(&live->signals, base, on_signal, live));
    live->child_signal = evsignal_new(base, SIGCHLD, on_signal, live);
    live->tick = event_new(base, -1, EV_PERSIST, on_tick, live);
    if (!live->child_signal || !live->tick)
        return sonde_error_no_memory();
    event_add(live->child_signal, NULL);
    TRY(sink_init(&live->sink, path, live->request->session_config));
    return plan_start_recording(live->remote->client, live->request, &callbacks, live, &live->recording);
}

// An observer still needs the loop.
static void await_command(struct live *live)
{
    ending_signals_deinit(&live->signals);
    event_destroy(TAKE(live->child_signal));
    event_del(live->tick);
    if (!live->observer) {
        local_command_wait(live->command);
        return;
    }
    while (!local_command_has_exited(live->command)) {
        event_base_loopexit(live->remote->base, &(struct timeval){ .tv_usec = 100000 });
        // Only that timer may end the turn: it must not be left to end a later loop.
        while (event_base_dispatch(live->remote->base) == 0 && !event_base_got_exit(live->remote->base))
            continue;
    }
}

static void tell_problem(struct live_observer *observer, const struct sonde_error *err)
{
    if (!observer)
        return;
    buf_clear(&observer->problem);
    buf_append_string(&observer->problem, err ? err->message : "");
}

// A command ends with a recording that the user has ended. It does not pay for one that has failed.
static void settle_command(struct live *live, bool failed)
{
    struct local_command *command = live->command;
    if (!command->running)
        return;
    if (live->signal_number || !failed || (live->observer && live->observer->stopping)) {
        local_command_end(command, live->signal_number == SIGINT ? COMMAND_PATIENCE : 0);
    } else if (!local_command_has_exited(command)) {
        log_info("%s runs on", command->argv[0]);
        await_command(live);
    }
    live->command_failed = command->exit.entry.failed && !live->signal_number;
    if (live->command_failed)
        log_error("%s", command->exit.text);
}

int live_record(struct remote *remote, const struct sources *sources, const Pb__CreateSessionRequest *request,
                const char *path, struct local_command *command, struct live_observer *observer)
{
    SCOPED(live) live = { .remote = remote, .request = request, .command = command, .observer = observer };
    struct sonde_error *err = set_up(&live, path);
    tell_problem(observer, err);
    if (err)
        return cli_fail(err);
    if (observer)
        observer->recording = live.recording;
    event_base_dispatch(remote->base);
    if (observer) {
        observer->recording = NULL;
        observer->signalled = live.signal_number;
    }
    status_line_erase(&live.status);

    err = sink_finish(&live.sink);
    if (!live.error)
        live.error = TAKE(err);
    sonde_error_destroy(err);
    live.error = sources_blame(sources, live.error);
    tell_problem(observer, live.error);
    if (observer)
        observer->has_written = sink_size(&live.sink);
    if (live.error)
        log_error("%s", live.error->message);
    sink_sum_up(&live.sink, live.recording, live.error);

    // A recording without an end of its own has done its job, whoever stops it.
    bool had_an_end =
        request->session_config->sample_duration || command->running || (request->target && request->target->launch);
    bool failed = live.error || live.source_failed || (live.stopped_early && had_an_end);
    sonde_error_destroy(live.error);
    settle_command(&live, failed);
    return failed ? EXIT_FAILED : live.command_failed ? EXIT_COMMAND_FAILED : EXIT_DONE;
}
