#include "client/cli/view/live_view.h"

#include "client/cli/record/config.h"
#include "client/cli/record/live.h"
#include "client/cli/trace_files.h"
#include "common/log.h"
#include "common/loop.h"

struct live_view {
    struct record_options *options;
    struct sonde_viewer *viewer;
    struct sonde_reader *trace; // The viewer's.
    struct live_observer observer;
    bool begun, paused;
    uint64_t lost;
    struct buf path, message;
};

static void live_view_deinit(struct live_view *view)
{
    sonde_viewer_destroy(view->viewer);
    buf_deinit(&view->observer.problem);
    buf_deinit(&view->path);
    buf_deinit(&view->message);
}

void view_announce(const struct view_options *view, const struct sonde_viewer *viewer)
{
    // A browser that goes away in mid-answer must not end us.
    signal(SIGPIPE, SIG_IGN);
    puts(sonde_viewer_url(viewer));
    fflush(stdout);
    log_info("the viewer is at that address until Ctrl-C");
    if (!view->no_browser)
        sonde_viewer_open_browser(viewer);
}

struct serving {
    struct event_base *base;
    bool signalled;
};

static void on_signal(evutil_socket_t signal_number, short what, void *argument)
{
    struct serving *serving = argument;
    serving->signalled = true;
    event_base_loopbreak(serving->base);
}

bool view_serve(struct event_base *base)
{
    struct serving serving = { base };
    AUTO(event) interrupt = evsignal_new(base, SIGINT, on_signal, &serving);
    AUTO(event) terminate = evsignal_new(base, SIGTERM, on_signal, &serving);
    if (interrupt && terminate && event_add(interrupt, NULL) == 0)
        event_add(terminate, NULL);
    event_base_dispatch(base);
    return serving.signalled;
}

static void on_record(void *context, const struct sonde_record *record)
{
    struct live_view *view = context;
    view->begun = true;
    sonde_reader_add(view->trace, record->encoded);
}

static void status_of(void *context, struct sonde_viewer_status *status)
{
    struct live_view *view = context;
    struct buf *message = view->observer.problem.size ? &view->observer.problem : &view->message;
    status->state = "stopped";
    status->lost = view->lost;
    status->message = buf_string(message);
    if (!view->observer.recording)
        return;
    const struct sonde_progress *progress = sonde_recording_progress(view->observer.recording);
    status->state = progress->link_is_down    ? "redialling"
                    : view->observer.stopping ? "stopping"
                    : view->paused            ? "paused"
                    : view->begun             ? "recording"
                                              : "starting";
    status->delay = progress->knows_delay ? (int64_t)progress->delay : -1;
    status->lost = view->lost = progress->lost;
}

static struct sonde_error *control(void *context, const char *action)
{
    struct live_view *view = context;
    struct sonde_recording *recording = view->observer.recording;
    bool start = strcmp(action, "start") == 0, stop = strcmp(action, "stop") == 0;
    if (!start && !stop && strcmp(action, "pause") != 0)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "a recording can start, pause and stop");
    if (!recording && start) {
        event_base_loopbreak(view->options->remote.base);
    } else if (recording && stop) {
        view->observer.stopping = true;
        sonde_recording_stop(recording);
    } else if (recording) {
        view->paused = !start;
        sonde_recording_pause(recording, view->paused);
    }
    return NULL;
}

static struct sonde_error *show_new_trace(struct live_view *view)
{
    view->begun = false;
    TRY(sonde_reader_create(trace_files_options(), &view->trace));
    return sonde_viewer_show(view->viewer, view->trace);
}

// A later recording must not replace an earlier one: OUT.htrace, OUT-2.htrace, and so on.
static const char *path_of_round(struct live_view *view, unsigned round)
{
    const char *path = record_output_path(view->options), *dot = strrchr(path, '.');
    if (round == 1 || strcmp(path, "/dev/null") == 0)
        return path;
    dot = dot && !strchr(dot, '/') ? dot : path + strlen(path);
    buf_clear(&view->path);
    buf_printf(&view->path, "%.*s-%u%s", (int)(dot - path), path, round, dot);
    return buf_string(&view->path);
}

static int record_once(struct live_view *view, const char *path)
{
    struct record_options *options = view->options;
    SCOPED(local_command) command = { 0 };
    AUTO_PB(Pb__CreateSessionRequest) request = NULL;
    struct sonde_error *err = NULL;
    // The command must not inherit that we ignore it.
    signal(SIGPIPE, SIG_DFL);
    if (options->command && remote_is_this_machine(&options->remote))
        err = local_command_hold(&command, options->command, &options->plan);
    signal(SIGPIPE, SIG_IGN);
    if (err || (err = plan_request(&options->plan, command.launch.pid, &request))) {
        buf_clear(&view->observer.problem);
        buf_append_string(&view->observer.problem, err->message);
        return cli_fail(err);
    }
    view->paused = view->observer.stopping = false;
    view->lost = 0;
    buf_clear(&view->message);
    int status = live_record(&options->remote, &options->sources, request, path, &command, &view->observer);
    log_and_drop(sonde_reader_finish(view->trace));
    buf_printf(&view->message, "The whole recording is in %s", path);
    return status;
}

int view_live(struct view_options *view_options, struct record_options *options)
{
    SCOPED(config_file) config = { 0 };
    options->plan.is_watched = true;
    int status = record_plan(options, &config);
    if (status == EXIT_DONE)
        status = record_connect(options, &config);
    if (status != EXIT_DONE)
        return status;

    SCOPED(live_view) view = { .options = options, .observer = { .record = on_record, .context = &view } };
    struct sonde_viewer_options *viewer = &view_options->viewer;
    viewer->title = remote_label(&options->remote);
    viewer->status = status_of;
    viewer->control = control;
    viewer->context = &view;
    struct sonde_error *err = sonde_viewer_create(options->remote.base, viewer, &view.viewer);
    for (unsigned round = 1; !err && !(err = show_new_trace(&view)); round++) {
        if (round == 1)
            view_announce(view_options, view.viewer);
        status = record_once(&view, path_of_round(&view, round));
        // If even the first could not begin, there is nothing to look at.
        bool never_began = round == 1 && !view.begun;
        if (view.observer.signalled || never_began || view_serve(options->remote.base))
            return status;
    }
    return cli_fail(err);
}
