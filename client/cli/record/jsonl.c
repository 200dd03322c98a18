#include "client/cli/record/jsonl.h"

#include "common/loop.h"

#define WATCH_PERIOD (100 * NS_PER_MS)

static void on_record(void *context, const struct sonde_record *record)
{
    lines_add(context, bytes_of_public(record->encoded));
}

// Without a reader the recording ends, as any program in a pipeline does, but it finishes its trace first.
static void on_watch(evutil_socket_t fd, short what, void *argument)
{
    struct jsonl_format *format = argument;
    if (!format->observer.recording) {
        lines_let_output_through(format->lines);
    } else if (lines_are_over(format->lines)) {
        format->observer.stopping = true;
        sonde_recording_stop(format->observer.recording);
    }
}

struct sonde_error *jsonl_format_open(struct jsonl_format *format, const char *path, struct local_command *command)
{
    TRY(lines_create(path, &format->lines));
    format->observer = (struct live_observer){ .record = on_record, .context = format->lines, .owns_stdout = true };
    command->output = lines_command_fds(format->lines);
    return NULL;
}

struct sonde_error *jsonl_format_start(struct jsonl_format *format, struct event_base *base, struct live_observer **ret)
{
    if (!format->lines)
        return NULL;
    if (!(format->watch = event_new(base, -1, EV_PERSIST, on_watch, format)))
        return sonde_error_no_memory();
    timer_set(format->watch, WATCH_PERIOD);
    *ret = &format->observer;
    return lines_start(format->lines);
}

int jsonl_format_finish(struct jsonl_format *format, const char *path, const struct local_command *command, int status)
{
    if (!format->lines)
        return status;
    event_destroy(format->watch);
    struct live_observer *observer = &format->observer;
    struct lines_ending ending = {
        .status = status,
        .error = observer->problem.size ? buf_string(&observer->problem) : cli_last_error(),
        .trace_path = observer->has_written ? path : NULL,
        .has_command = command->exited,
        .exit_code = command->exit.entry.exit_code,
        .signal = command->exit.entry.signal,
        .impatient = observer->signalled,
    };
    signal(SIGPIPE, SIG_IGN);
    struct sonde_error *err = lines_finish(format->lines, &ending);
    lines_destroy(format->lines);
    buf_deinit(&observer->problem);
    return err ? cli_fail(err) : status;
}
