#include <errno.h>
#include <fcntl.h>
#include <sys/timerfd.h>

#include "proto/message.h"
#include "server/memory.h"
#include "server/plugin/source_internal.h"
#include "server/plugin/strays.h"

#define DEFAULT_INTERVAL NS_PER_S

static void source_free(struct source *source)
{
    VEC_EACH(variable, &source->requests.variables)
        message_destroy(*variable);
    vec_deinit(&source->requests.variables);
    buf_deinit(&source->requests.effective_config);
    sonde_error_destroy(source->error);
    sonde_error_destroy(source->reason);
    close_fd(&source->timer_fd);
    close_fd(&source->output_fd);
    vec_deinit(&source->polled);
    bell_deinit(&source->wake);
    free(source->root);
    message_destroy(source->flight_recorder);
    message_destroy(source->target);
    message_destroy(source->config);
    free(source);
}

// The instance's thread.

void source_tell_loop_locked(struct source *source)
{
    if (source->outlets.bell)
        bell_ring(source->outlets.bell);
}

static void enter_phase(struct source *source, enum source_phase phase)
{
    HOLD(&source->lock);
    source->phase = phase;
    source_tell_loop_locked(source);
}

int source_set_reason(struct source *source, struct sonde_error *err)
{
    if (!err)
        return SONDE_PLUGIN_OK;
    HOLD(&source->lock);
    sonde_error_destroy(source->reason);
    source->reason = err;
    return (int)err->code;
}

static struct sonde_error *outcome(struct source *source, int status)
{
    HOLD(&source->lock);
    AUTO(sonde_error) reason = TAKE(source->reason);
    if (status == SONDE_PLUGIN_OK)
        return NULL;
    return reason ? TAKE(reason) : sonde_error_create(SONDE_INTERNAL, "it gave status %d and no reason", status);
}

// False if the instance is to stop.
static bool serve_requests(struct source *source)
{
    bell_arm(&source->wake);
    pthread_mutex_lock(&source->lock);
    uint64_t flushes = source->flushes_requested;
    bool stop = source->stop_requested, flush = flushes != source->flushes_done && source->phase == SOURCE_RUNNING;
    pthread_mutex_unlock(&source->lock);
    if (flush && !stop) {
        if (source->plugin.flush && !source->flush_status)
            source->flush_status = source->plugin.flush(source->state);
        HOLD(&source->lock);
        source->flushes_done = flushes;
        source_tell_loop_locked(source);
    }
    return !stop && !source->flush_status;
}

// Polls the plugin's descriptors beside our own. True if only the bell has rung.
static bool poll_once(struct source *source, struct pollfd *fds, size_t count, bool may_sleep)
{
    struct pollfd *polled = source->polled.items;
    polled[0] = (struct pollfd){ .fd = source->wake.fd, .events = POLLIN };
    polled[1] = (struct pollfd){ .fd = source->timer_fd, .events = POLLIN };
    for (size_t i = 0; i < count; i++)
        polled[2 + i] = (struct pollfd){ .fd = fds[i].fd, .events = fds[i].events };
    int ready = poll(polled, 2 + count, may_sleep ? -1 : 0);
    if (ready < 0 && errno != EINTR)
        source->flush_status = source_set_reason(source, sonde_error_errno("poll"));
    for (size_t i = 0; i < count; i++)
        fds[i].revents = polled[2 + i].revents;
    if (polled[0].revents)
        bell_quiet(&source->wake);
    return ready < 0 || (may_sleep && ready == 1 && polled[0].revents);
}

bool source_wait(struct source *source, struct pollfd *fds, size_t count, uint64_t deadline)
{
    if (!vec_reserve(&source->polled, 2 + count))
        source->flush_status = source_set_reason(source, sonde_error_no_memory());
    bool may_sleep = deadline > clock_boottime();
    // poll()'s own timeout is relative, and on a clock that stops in suspend. Setting the timer also quiets it.
    struct itimerspec timer = { .it_value = timespec_from_ns(deadline > INT64_MAX ? 0 : deadline) };
    if (may_sleep)
        timerfd_settime(source->timer_fd, TFD_TIMER_ABSTIME, &timer, NULL);
    while (serve_requests(source))
        if ((!may_sleep && !count) || !poll_once(source, fds, count, may_sleep))
            return true;
    return false;
}

// False if it is stopped instead.
static bool wait_for_start(struct source *source)
{
    for (;;) {
        bell_arm(&source->wake);
        pthread_mutex_lock(&source->lock);
        bool start = source->start_requested, stop = source->stop_requested;
        pthread_mutex_unlock(&source->lock);
        if (start || stop)
            return !stop;
        poll(&(struct pollfd){ .fd = source->wake.fd, .events = POLLIN }, 1, -1);
        bell_quiet(&source->wake);
    }
}

// A sample that emitted nothing must not hold back the live view of other sources.
static void move_watermark(struct source *source, uint64_t time)
{
    HOLD(&source->lock);
    if (source->outlets.events && !source->sets_watermark)
        outbox_set_watermark(source->outlets.events, time);
}

static int sample_until_stopped(struct source *source)
{
    uint64_t due = clock_boottime(), interval = source->host.interval_ns;
    do {
        uint64_t begun = clock_boottime();
        int status = source->plugin.sample(source->state);
        if (status != SONDE_PLUGIN_OK)
            return status;
        move_watermark(source, begun);
        // Stay on the grid, and skip the turns that a slow sample has missed.
        due += ((clock_boottime() - due) / interval + 1) * interval;
    } while (source_wait(source, NULL, 0, due));
    return SONDE_PLUGIN_OK;
}

static struct sonde_error *collect(struct source *source)
{
    const struct sonde_plugin *plugin = &source->plugin;
    enter_phase(source, SOURCE_PREPARED);
    if (!wait_for_start(source))
        return NULL;
    if (plugin->start)
        TRY(outcome(source, plugin->start(source->state)));
    enter_phase(source, SOURCE_RUNNING);
    int status = plugin->run ? plugin->run(source->state) : sample_until_stopped(source);
    TRY(outcome(source, status ? status : source->flush_status));
    return plugin->flush ? outcome(source, plugin->flush(source->state)) : NULL;
}

static struct sonde_error *pin_session_targets(struct source *source)
{
    const Pb__SessionTarget *target = source->target;
    if (source->launched_pid)
        TRY(targets_add_pid(source->targets, source->launched_pid, TARGET_LAUNCHED));
    if (!target)
        return NULL;
    if (target->held_pid)
        TRY(targets_add_pid(source->targets, target->held_pid, TARGET_HELD));
    for (size_t i = 0; i < target->n_pids; i++)
        TRY(targets_add_pid(source->targets, target->pids[i], TARGET_OF_SESSION));
    for (size_t i = 0; i < target->n_process_names; i++)
        TRY(targets_add_name(source->targets, target->process_names[i], target->wait, TARGET_OF_SESSION));
    return NULL;
}

static struct sonde_error *live(struct source *source)
{
    const struct sonde_plugin *plugin = &source->plugin;
    TRY(strays_check_room(source));
    TRY(targets_create(source->root, &source->grant, &source->targets));
    if (!source->config)
        return plugin->probe ? outcome(source, plugin->probe(&source->host)) : NULL;
    struct sonde_error *err = pin_session_targets(source);
    if (err) {
        HOLD(&source->lock);
        source->target_failed = true;
        return err;
    }
    struct bytes config = bytes_of_binary(source->config->config_data);
    TRY(outcome(source, plugin->prepare(&source->host, config.size ? (const void *)config.data : "", config.size,
                                        &source->state)));
    err = collect(source);
    if (plugin->stop)
        plugin->stop(source->state);
    return err;
}

static void *run_thread(void *argument)
{
    struct source *source = argument;
    struct sonde_error *err = live(source);
    targets_destroy(source->targets);
    memory_give_back();
    pthread_mutex_lock(&source->lock);
    source->error = err;
    source->started = source->phase == SOURCE_RUNNING;
    source->phase = SOURCE_ENDED;
    source_tell_loop_locked(source);
    bool abandoned = source->abandoned;
    pthread_mutex_unlock(&source->lock);
    if (abandoned) {
        strays_remove(source);
        source_free(source);
    }
    return NULL;
}

// The loop's thread.

static struct sonde_error *set_up(struct source *source, const struct source_options *options)
{
    if (!(source->root = strdup(options->root)))
        return sonde_error_no_memory();
    if (options->config)
        TRY(message_copy(&options->config->base, &source->config));
    if (options->target)
        TRY(message_copy(&options->target->base, &source->target));
    if (options->flight_recorder)
        TRY(message_copy(&options->flight_recorder->base, &source->flight_recorder));
    uint64_t interval = options->config ? options->config->sample_interval * NS_PER_MS : 0;
    source->host.root = source->root;
    source->host.interval_ns = interval ? interval : DEFAULT_INTERVAL;
    TRY(bell_init(&source->wake));
    source->timer_fd = timerfd_create(CLOCK_BOOTTIME, TFD_CLOEXEC | TFD_NONBLOCK);
    if (source->timer_fd < 0)
        return sonde_error_errno("create a timer");
    if (options->output_fd && (source->output_fd = fcntl(*options->output_fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return sonde_error_errno("share the command's output");
    return thread_start(source->plugin.name, run_thread, source, &source->thread);
}

struct sonde_error *source_create(const struct source_options *options, struct source **ret)
{
    struct source *source = malloc(sizeof *source);
    if (!source)
        return sonde_error_no_memory();
    *source = (struct source){
        .host = host_functions,
        .plugin = *options->plugin,
        .launched_pid = options->launched_pid,
        .grant = *options->grant,
        .timer_fd = -1,
        .output_fd = -1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .outlets = options->outlets,
        .timebase = timebase_freeze(),
    };
    struct sonde_error *err = set_up(source, options);
    if (err)
        source_free(source);
    else
        *ret = source;
    return err;
}

void source_destroy(struct source *source)
{
    if (!source)
        return;
    pthread_t thread = source->thread;
    pthread_mutex_lock(&source->lock);
    bool ended = source->phase == SOURCE_ENDED;
    source->outlets = (struct source_outlets){ 0 };
    source->abandoned = source->stop_requested = !ended;
    if (!ended)
        strays_add(source);
    bell_ring(&source->wake);
    pthread_mutex_unlock(&source->lock);
    if (ended) {
        pthread_join(thread, NULL);
        source_free(source);
    } else {
        pthread_detach(thread);
    }
}

void source_start(struct source *source, const struct timebase *timebase)
{
    HOLD(&source->lock);
    source->timebase = *timebase;
    source->start_requested = true;
    bell_ring(&source->wake);
}

void source_flush(struct source *source)
{
    HOLD(&source->lock);
    source->flushes_requested++;
    bell_ring(&source->wake);
}

void source_stop(struct source *source)
{
    HOLD(&source->lock);
    source->stop_requested = true;
    bell_ring(&source->wake);
}

struct source_report source_report(struct source *source)
{
    HOLD(&source->lock);
    return (struct source_report){
        .phase = source->phase,
        .error = source->error,
        .started = source->started || source->phase == SOURCE_RUNNING,
        .target_failed = source->target_failed,
        .has_data = source->has_data,
        .is_flushing = source->flushes_done != source->flushes_requested,
    };
}

bool source_take_trigger(struct source *source, struct source_trigger *ret)
{
    HOLD(&source->lock);
    if (!source->has_trigger)
        return false;
    source->has_trigger = false;
    *ret = source->trigger;
    return true;
}

const struct source_requests *source_requests(const struct source *source)
{
    return &source->requests;
}
