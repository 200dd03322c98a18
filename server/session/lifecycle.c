// Moves a session towards its goal. There is a function for each state, which gives the next one.
#include <stdio.h>

#include "common/log.h"
#include "common/loop.h"
#include "common/units.h"
#include "proto/message.h"
#include "server/buffer/journal.h"
#include "server/session/offline.h"
#include "server/session/triggers.h"

// How long a detached session outlasts its recording, for a client that would still stop and destroy it.
#define AFTERLIFE_TIME (3 * NS_PER_S)
// On top of the plugins' time to stop.
#define COMMAND_STOP_TIME (3 * NS_PER_S)

static void set_deadline(struct session *session, uint64_t delay)
{
    session->overdue = false;
    event_del(session->deadline);
    if (delay)
        timer_set(session->deadline, delay);
}

static void note(struct session *session, const char *source, const char *format, ...) PRINTF_LIKE(3);
static void note(struct session *session, const char *source, const char *format, ...)
{
    SCOPED(buf) text = { 0 };
    va_list args;
    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    journal_add(session->journal, PB__JOURNAL_ENTRY__KIND__NOTE, source, buf_string(&text), NULL);
}

static enum session_state begin_stop(struct session *session)
{
    VEC_EACH(slot, &session->slots)
        if (slot->instance)
            source_stop(slot->instance);
    event_del(session->duration_timer);
    exit_watch_destroy(TAKE(session->exit_watch));
    set_deadline(session, session->table->settings->stop_timeout);
    return SESSION_STOPPING;
}

static enum session_state give_up(struct session *session, struct sonde_error *err)
{
    // Nobody has the id of a session whose creation fails.
    (session->goal == SESSION_TO_PREPARE ? session_doom : session_stop)(session, err->message, true);
    sonde_error_destroy(session->failure);
    session->failure = err;
    return begin_stop(session);
}

static void retire_instance(struct session_slot *slot, struct sonde_error *err)
{
    source_destroy(TAKE(slot->instance));
    sonde_error_destroy(slot->error);
    slot->error = err;
}

static struct sonde_error *abandon(const struct session *session, const struct session_slot *slot, const char *verb,
                                   uint64_t timeout)
{
    log_warning("session %u: abandoned %s, which did not %s within %s", session->id, slot->config->name, verb,
                units_duration(timeout).text);
    return sonde_error_create(SONDE_DEADLINE_EXCEEDED, "it did not %s within %s, and was abandoned", verb,
                              units_duration(timeout).text);
}

static struct sonde_error *create_instance(struct session *session, struct session_slot *slot)
{
    struct source_options options = {
        .plugin = &slot->entry->plugin,
        .config = slot->config,
        .target = session->request->target,
        .flight_recorder = session->config->flight_recorder,
        .launched_pid = session->command ? command_pid(session->command) : 0,
        .output_fd = session->output_copy >= 0 ? &session->output_copy : NULL,
        .grant = &session->grant,
        .root = session->table->settings->root,
        .outlets = { slot->outbox, session->journal, &session->state_bell },
    };
    sonde_error_destroy(TAKE(slot->error));
    slot->resting = false;
    return source_create(&options, &slot->instance);
}

static struct sonde_error *create_instances(struct session *session)
{
    const struct sessions *table = session->table;
    const Pb__SessionTarget *target = session->request->target;
    TRY(offline_prepare(session));
    if (target && target->launch) {
        struct command_options options = {
            .request = target->launch,
            .account = policy_launch_account(table->policy),
            .open_files = &table->open_files,
            .output = session->output,
            .output_copy = &session->output_copy,
            .changed = session->step,
        };
        close_fd(&session->output_copy);
        TRY(command_create(&options, &session->command));
    } else if (target && target->held_pid && target->held_output_fd && session->output_copy < 0) {
        TRY(command_open_held_output(target, &session->grant, &session->output_copy));
    }
    VEC_EACH(slot, &session->slots) {
        if (slot->skipped)
            continue;
        outbox_reopen(slot->outbox);
        slot->announced_data = false;
        TRY(create_instance(session, slot));
    }
    return NULL;
}

static enum session_state while_idle(struct session *session)
{
    if (session->goal == SESSION_TO_STOP)
        return SESSION_IDLE;
    session->configs_changed = false;
    outbox_reopen(session->journal);
    if (session->output)
        outbox_reopen(session->output);
    struct sonde_error *err = create_instances(session);
    if (err)
        return give_up(session, err);
    set_deadline(session, session->table->settings->start_timeout);
    return SESSION_PREPARING;
}

// Looks at the instances on their way to being prepared, or to running. An optional one that fails is left out.
static struct sonde_error *check_arrival(struct session *session, bool running, bool *all_there)
{
    *all_there = true;
    const struct session_slot *skipped = NULL;
    size_t left = 0;
    VEC_EACH(slot, &session->slots) {
        skipped = slot->skipped ? slot : skipped;
        if (!slot->instance)
            continue;
        struct source_report report = source_report(slot->instance);
        bool there = running ? report.started : report.phase == SOURCE_PREPARED;
        if (there || (!report.error && !session->overdue)) {
            *all_there &= there;
            left++;
            continue;
        }
        retire_instance(slot, report.error ? sonde_error_copy(report.error)
                                           : abandon(session, slot, running ? "start" : "get ready",
                                                     session->table->settings->start_timeout));
        if (report.target_failed)
            return sonde_error_copy(slot->error);
        if (!slot->config->optional)
            return sonde_error_wrap(sonde_error_copy(slot->error), "%s", slot->config->name);
        slot->skipped = true;
        skipped = slot;
        note(session, slot->config->name, "skipped: %s", slot->error->message);
    }
    if (!left && skipped)
        return sonde_error_wrap(sonde_error_copy(skipped->error), "no source can start: %s", skipped->config->name);
    return NULL;
}

static enum session_state while_preparing(struct session *session)
{
    if (session->goal == SESSION_TO_STOP)
        return begin_stop(session);
    bool prepared;
    struct sonde_error *err = check_arrival(session, false, &prepared);
    if (!err)
        err = offline_check(session, RECORDER_READY, &prepared);
    if (err)
        return give_up(session, err);
    if (!prepared)
        return SESSION_PREPARING;
    set_deadline(session, 0);
    return SESSION_READY;
}

static enum session_state while_ready(struct session *session)
{
    if (session->goal == SESSION_TO_STOP || session->configs_changed)
        return begin_stop(session);
    if (session->goal != SESSION_TO_RUN)
        return SESSION_READY;
    if (!session->runs)
        session->timebase = timebase_freeze();
    VEC_EACH(slot, &session->slots) {
        if (!slot->instance)
            continue;
        clockid_t clock;
        if (!timebase_parse_clock(slot->config->clock, &clock))
            note(session, slot->config->name, "Linux has no clock '%.40s'; using realtime", slot->config->clock);
        outbox_set_clock(slot->outbox, clock, timebase_offset(&session->timebase, clock));
        source_start(slot->instance, &session->timebase);
    }
    set_deadline(session, session->table->settings->start_timeout);
    return SESSION_STARTING;
}

// Copies what the instances have asked for, because it must outlive them.
static struct sonde_error *take_requests(struct session *session)
{
    for (; session->variables.count; session->variables.count--)
        message_destroy(session->variables.items[session->variables.count - 1]);
    VEC_EACH(slot, &session->slots) {
        if (!slot->instance)
            continue;
        const struct source_requests *requests = source_requests(slot->instance);
        struct bytes config = requests->has_effective_config ? buf_bytes(&requests->effective_config)
                                                             : bytes_of_binary(slot->config->config_data);
        buf_clear(&slot->effective_config);
        buf_append(&slot->effective_config, config.data, config.size);
        if (slot->effective_config.failed || !vec_reserve(&session->variables, requests->variables.count))
            return sonde_error_no_memory();
        VEC_EACH(variable, &requests->variables) {
            TRY(message_copy(&(*variable)->base, &session->variables.items[session->variables.count]));
            session->variables.count++;
        }
    }
    return NULL;
}

static struct sonde_error *set_off(struct session *session)
{
    const Pb__SessionTarget *target = session->request->target;
    TRY(take_requests(session));
    TRY(triggers_check_judges(session));
    TRY(offline_start(session));
    if (session->command)
        return command_release(session->command, session->variables.items, session->variables.count);
    if (target && target->stop_on_exit && target->n_pids && !target->n_process_names)
        return exit_watch_create(session->table->settings->root, target->pids, target->n_pids, session->step,
                                 &session->exit_watch);
    return NULL;
}

static enum session_state while_starting(struct session *session)
{
    if (session->goal == SESSION_TO_STOP)
        return begin_stop(session);
    bool started;
    struct sonde_error *err = check_arrival(session, true, &started);
    if (!err && !started)
        return SESSION_STARTING;
    if (!err)
        err = set_off(session);
    if (err)
        return give_up(session, err);
    set_deadline(session, session->table->settings->start_timeout);
    return SESSION_LAUNCHING;
}

static enum session_state while_launching(struct session *session)
{
    enum command_state command = session->command ? command_state(session->command) : COMMAND_RUNNING;
    if (command == COMMAND_FAILED)
        return give_up(session, sonde_error_copy(command_error(session->command)));
    if (command == COMMAND_RELEASED && session->overdue)
        return give_up(session, sonde_error_create(SONDE_DEADLINE_EXCEEDED, "the command is stuck before its exec"));
    bool under_way = command != COMMAND_RELEASED;
    struct sonde_error *err = offline_check(session, RECORDER_WRITING, &under_way);
    if (err)
        return give_up(session, err);
    if (!under_way)
        return SESSION_LAUNCHING;
    session->runs++;
    session->in_run = true;
    if (session->detached) {
        session->keep_alive = 0;
        event_del(session->expiry_timer);
    }
    set_deadline(session, 0);
    if (session->config->sample_duration)
        timer_set(session->duration_timer, session->config->sample_duration * NS_PER_MS);
    buf_clear(&session->plugin_events);
    VEC_EACH(slot, &session->slots)
        session_log_event(session, slot,
                          slot->skipped ? PB__PROFILER_PLUGIN_STATE__EVENT__PLUGIN_ERR
                                        : PB__PROFILER_PLUGIN_STATE__EVENT__PLUGIN_LOAD_SUCC);
    return SESSION_RUNNING;
}

static void end_slot(struct session *session, struct session_slot *slot, struct sonde_error *err)
{
    retire_instance(slot, err);
    if (!session->in_run)
        return;
    slot->resting = session->paused && !err;
    if (slot->resting) {
        outbox_set_watermark(slot->outbox, clock_boottime());
        return;
    }
    if (err) {
        journal_add(session->journal, PB__JOURNAL_ENTRY__KIND__SOURCE_FAILED, slot->config->name, err->message, NULL);
        session_log_event(session, slot, PB__PROFILER_PLUGIN_STATE__EVENT__RUNNING_ERR);
    }
    if (session->state == SESSION_STOPPING && session->config->discard_cache_data)
        outbox_discard(slot->outbox);
    outbox_close(slot->outbox);
}

// Acts on what the instances report, and says how many are left.
static size_t tend_instances(struct session *session)
{
    size_t left = 0;
    bool triggered = false;
    VEC_EACH(slot, &session->slots) {
        if (!slot->instance)
            continue;
        struct source_report report = source_report(slot->instance);
        if (session->in_run && report.has_data && !slot->announced_data) {
            slot->announced_data = true;
            session_log_event(session, slot, PB__PROFILER_PLUGIN_STATE__EVENT__DATA_READY);
        }
        struct source_trigger trigger;
        if (source_take_trigger(slot->instance, &trigger)) {
            triggered = true;
            if (session->flight && session->in_run)
                flight_fire(session->flight, trigger.reason, trigger.since);
        }
        if (report.phase == SOURCE_ENDED)
            end_slot(session, slot, report.error ? sonde_error_copy(report.error) : NULL);
        else if (session->overdue)
            end_slot(session, slot, abandon(session, slot, "stop", session->table->settings->stop_timeout));
        else
            left++;
    }
    VEC_EACH(slot, &session->slots)
        if (triggered && slot->instance)
            source_flush(slot->instance);
    return left;
}

static void begin_pause(struct session *session)
{
    session->paused = true;
    note(session, "session", "paused");
    VEC_EACH(slot, &session->slots)
        if (slot->instance)
            source_stop(slot->instance);
    set_deadline(session, session->table->settings->stop_timeout);
}

// An instance that cannot start again fails as a running one would.
static void end_pause(struct session *session)
{
    session->paused = false;
    note(session, "session", "resumed");
    set_deadline(session, 0);
    VEC_EACH(slot, &session->slots) {
        if (!slot->resting || session->spent)
            continue;
        outbox_forget_ids(slot->outbox);
        struct sonde_error *err = create_instance(session, slot);
        if (err)
            end_slot(session, slot, err);
        else
            source_start(slot->instance, &session->timebase);
    }
    event_active(session->step, 0, 0);
}

static enum session_state while_running(struct session *session)
{
    size_t left = tend_instances(session);
    offline_tend(session);
    if (session->command && command_state(session->command) == COMMAND_EXITED)
        session_stop(session, "the command exited", false);
    if (session->exit_watch && exit_watch_has_fired(session->exit_watch))
        session_stop(session, "its processes exited", false);
    // A command goes on even so: it comes first.
    if (!left && !session->command && !session->paused && !session->spent)
        session_stop(session, "no source was left", false);
    if (session->goal == SESSION_TO_STOP)
        return begin_stop(session);
    triggers_tend_flushes(session);
    if (session->pause_wanted && !session->paused)
        begin_pause(session);
    else if (!session->pause_wanted && session->paused && !left)
        end_pause(session);
    return SESSION_RUNNING;
}

// True once the command is gone. It is ended only now, so that its last moments are not part of the trace.
static bool end_command(struct session *session)
{
    struct command *command = session->command;
    if (!command)
        return true;
    if (command_terminate(command))
        set_deadline(session, COMMAND_STOP_TIME);
    if (command_state(command) == COMMAND_RUNNING && !session->overdue)
        return false;
    if (command_state(command) == COMMAND_EXITED) {
        struct command_exit exit;
        command_describe_exit(command, &exit);
        triggers_see_exit(session, &exit.entry);
    }
    command_destroy(TAKE(session->command));
    return true;
}

static enum session_state while_stopping(struct session *session)
{
    if (tend_instances(session) || !end_command(session))
        return SESSION_STOPPING;
    if (session->in_run) {
        Pb__JournalEntry details = PB__JOURNAL_ENTRY__INIT;
        details.failed = session->stopped_early;
        journal_add(session->journal, PB__JOURNAL_ENTRY__KIND__STOPPED, "", session->stop_reason, &details);
    }
    session->in_run = session->paused = session->pause_wanted = false;
    session_close_outboxes(session);
    set_deadline(session, 0);
    return SESSION_CLOSING;
}

static enum session_state while_closing(struct session *session)
{
    // With new configs it is on its way to a start, and keeps its recording.
    if (session->goal == SESSION_TO_STOP && !offline_close(session, false))
        return SESSION_CLOSING;
    if (session_is_offline(session) && session->runs && !session->keep_alive && !session->doomed)
        timer_set(session->expiry_timer, AFTERLIFE_TIME);
    return SESSION_IDLE;
}

static enum session_state (*const states[])(struct session *session) = {
    [SESSION_IDLE] = while_idle,         [SESSION_PREPARING] = while_preparing, [SESSION_READY] = while_ready,
    [SESSION_STARTING] = while_starting, [SESSION_LAUNCHING] = while_launching, [SESSION_RUNNING] = while_running,
    [SESSION_STOPPING] = while_stopping, [SESSION_CLOSING] = while_closing,
};

static void tell_watchers(struct session *session)
{
    for (struct session_watcher *watcher = LIST_FIRST(&session->watchers), *next; watcher; watcher = next) {
        next = LIST_NEXT(watcher, link);
        watcher->changed(watcher);
    }
}

void session_step(evutil_socket_t fd, short what, void *argument)
{
    struct session *session = argument;
    enum session_state before;
    do {
        before = session->state;
        session->state = states[before](session);
        tell_watchers(session);
    } while (session->state != before);

    if (!session->doomed || session->state != SESSION_IDLE)
        return;
    if (LIST_EMPTY(&session->watchers) || session->overdue)
        session_destroy(session);
    else if (!evtimer_pending(session->deadline, NULL))
        set_deadline(session, SESSION_LINGER_TIME);
}
