// Making and freeing a session, and setting its goal.
#include <stdio.h>

#include "common/loop.h"
#include "proto/message.h"
#include "server/buffer/journal.h"
#include "server/session/offline.h"
#include "server/session/request.h"

static void on_state_bell(evutil_socket_t fd, short what, void *argument)
{
    struct session *session = argument;
    bell_quiet(&session->state_bell);
    bell_arm(&session->state_bell);
    event_active(session->step, 0, 0);
}

static void on_deadline(evutil_socket_t fd, short what, void *argument)
{
    struct session *session = argument;
    session->overdue = true;
    event_active(session->step, 0, 0);
}

static void on_duration_over(evutil_socket_t fd, short what, void *session)
{
    session_stop(session, "its time was up", false);
}

static void on_expiry(evutil_socket_t fd, short what, void *session)
{
    session_doom(session, "its keep-alive ran out", true);
}

static struct sonde_error *create_events(struct session *session)
{
    struct event_base *base = session->table->base;
    TRY(bell_init(&session->state_bell));
    TRY(bell_init(&session->data_bell));
    session->step = event_new(base, -1, 0, session_step, session);
    session->state_rung = event_new(base, session->state_bell.fd, EV_READ | EV_PERSIST, on_state_bell, session);
    session->deadline = evtimer_new(base, on_deadline, session);
    session->duration_timer = evtimer_new(base, on_duration_over, session);
    session->expiry_timer = evtimer_new(base, on_expiry, session);
    if (!session->step || !session->state_rung || !session->deadline || !session->duration_timer ||
        !session->expiry_timer || event_add(session->state_rung, NULL) < 0)
        return sonde_error_no_memory();
    return NULL;
}

static struct sonde_error *create_outbox(struct session *session, struct outbox_options options, struct outbox **ret)
{
    options.pool = &session->table->pool;
    options.bell = options.bell ? options.bell : &session->data_bell;
    return outbox_create(&options, ret);
}

static struct sonde_error *create_slots(struct session *session)
{
    const Pb__CreateSessionRequest *request = session->request;
    for (size_t i = 0; i < request->n_plugin_configs; i++) {
        struct session_slot *slot = vec_add(&session->slots);
        if (!slot)
            return sonde_error_no_memory();
        slot->entry = request_plugin(session->table, request, i);
        TRY(message_copy(&request->plugin_configs[i]->base, &slot->config));
        struct outbox_options ring = request_ring(session->table, request, i);
        ring.never_released = session->config->flight_recorder;
        ring.bell = session->config->flight_recorder ? &session->mute_bell : NULL;
        TRY(create_outbox(session, ring, &slot->outbox));
    }
    size_t output = request_output_capacity(session->table, request);
    if (output)
        TRY(create_outbox(session, (struct outbox_options){ RECORD_OUTPUT, output }, &session->output));
    struct outbox_options journal = { RECORD_JOURNAL, JOURNAL_CAPACITY,
                                      .never_released = session->config->flight_recorder };
    return create_outbox(session, journal, &session->journal);
}

static struct sonde_error *create_flight(struct session *session)
{
    if (!session->config->flight_recorder)
        return NULL;
    if (!session_is_offline(session))
        TRY(create_outbox(session, (struct outbox_options){ RECORD_SNAPSHOT, SNAPSHOT_STREAM_CAPACITY },
                          &session->snapshots));
    return flight_create(session->config->flight_recorder, session->snapshots, &session->state_bell, &session->flight);
}

struct sonde_error *session_create(struct sessions *table, const struct grant *grant,
                                   const Pb__CreateSessionRequest *request, struct session **ret)
{
    TRY(request_check(table, grant, request));
    AUTO(session) session = malloc(sizeof *session);
    if (!session)
        return sonde_error_no_memory();
    *session = (struct session){
        .table = table,
        .grant = *grant,
        .output_copy = -1,
        .buffer_bytes = request_buffer_bytes(table, request),
    };
    LIST_INSERT_HEAD(&table->all, session, link);
    table->pool.used += session->buffer_bytes;
    TRY(message_copy(&request->base, &session->request));
    session->config = session->request->session_config;
    snprintf(session->name, sizeof session->name, "%s", session->config->name);
    TRY(create_events(session));
    TRY(create_slots(session));
    TRY(create_flight(session));
    TRY(session_keep(session, session->config->keep_alive_time));
    session->id = ++table->last_id;
    event_active(session->step, 0, 0);
    *ret = TAKE(session);
    return NULL;
}

void session_close_outboxes(struct session *session)
{
    VEC_EACH(slot, &session->slots)
        if (slot->outbox)
            outbox_close(slot->outbox);
    if (session->output)
        outbox_close(session->output);
    if (session->journal)
        outbox_close(session->journal);
}

void session_destroy(struct session *session)
{
    if (!session)
        return;
    while (!LIST_EMPTY(&session->watchers))
        LIST_FIRST(&session->watchers)->evicted(LIST_FIRST(&session->watchers));
    VEC_EACH(slot, &session->slots)
        source_destroy(slot->instance);
    session_close_outboxes(session);
    offline_close(session, true);
    VEC_EACH(slot, &session->slots) {
        outbox_destroy(slot->outbox);
        message_destroy(slot->config);
        buf_deinit(&slot->effective_config);
        sonde_error_destroy(slot->error);
    }
    vec_deinit(&session->slots);
    command_destroy(session->command);
    exit_watch_destroy(session->exit_watch);
    close_fd(&session->output_copy);
    flight_destroy(session->flight);
    outbox_destroy(session->snapshots);
    outbox_destroy(session->output);
    outbox_destroy(session->journal);
    struct event *events[] = {
        session->step, session->state_rung, session->deadline, session->duration_timer, session->expiry_timer,
    };
    for (size_t i = 0; i < COUNT_OF(events); i++)
        event_destroy(events[i]);
    bell_deinit(&session->data_bell);
    bell_deinit(&session->state_bell);
    VEC_EACH(variable, &session->variables)
        message_destroy(*variable);
    vec_deinit(&session->variables);
    buf_deinit(&session->plugin_events);
    sonde_error_destroy(session->failure);
    message_destroy(session->request);
    session->table->pool.used -= session->buffer_bytes;
    LIST_REMOVE(session, link);
    event_active(session->table->removed, 0, 0);
    free(session);
}

static struct session_slot *find_slot(const struct session *session, const char *name)
{
    VEC_EACH(slot, &session->slots)
        if (strcmp(slot->config->name, name) == 0)
            return slot;
    return NULL;
}

static struct sonde_error *update_configs(struct session *session, Pb__ProfilerPluginConfig *const *updates,
                                          size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct session_slot *slot = find_slot(session, updates[i]->name);
        if (!slot)
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "`update_configs` names '%.100s', which session %u lacks",
                                      updates[i]->name, session->id);
        TRY(request_check_plugin_hash(slot->entry, updates[i]));
    }
    for (size_t i = 0; i < count; i++) {
        struct session_slot *slot = find_slot(session, updates[i]->name);
        Pb__ProfilerPluginConfig *copy = NULL;
        TRY(message_copy(&updates[i]->base, &copy));
        message_destroy(slot->config);
        slot->config = copy;
        session->configs_changed = true;
    }
    return NULL;
}

struct sonde_error *session_start(struct session *session, Pb__ProfilerPluginConfig *const *updates, size_t count)
{
    if (session->goal == SESSION_TO_RUN)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "session %u is started already", session->id);
    if (session->goal == SESSION_TO_STOP && !session_has_stopped(session))
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "session %u is still stopping; start it once it has",
                                  session->id);
    if (session->runs && (session_is_offline(session) || session->flight))
        return sonde_error_create(SONDE_FAILED_PRECONDITION,
                                  "the recording %s is complete; create a new session to record again", session->name);
    TRY(update_configs(session, updates, count));
    sonde_error_destroy(TAKE(session->failure));
    session->goal = SESSION_TO_RUN;
    event_active(session->step, 0, 0);
    return NULL;
}

void session_pause(struct session *session, bool paused)
{
    session->pause_wanted = paused && session->state == SESSION_RUNNING;
    event_active(session->step, 0, 0);
}

void session_stop(struct session *session, const char *reason, bool early)
{
    if (session->goal != SESSION_TO_STOP) {
        session->goal = SESSION_TO_STOP;
        snprintf(session->stop_reason, sizeof session->stop_reason, "%s", reason);
        session->stopped_early = early;
    }
    event_active(session->step, 0, 0);
}

void session_doom(struct session *session, const char *reason, bool early)
{
    session_stop(session, reason, early);
    session->doomed = true;
    event_del(session->expiry_timer);
}

struct sonde_error *session_keep(struct session *session, uint32_t milliseconds)
{
    TRY(request_check_keep_alive(milliseconds));
    if (milliseconds)
        session->keep_alive = milliseconds * NS_PER_MS;
    if (session->keep_alive)
        timer_set(session->expiry_timer, session->keep_alive);
    return NULL;
}

void session_watch(struct session *session, struct session_watcher *watcher)
{
    watcher->session = session;
    LIST_INSERT_HEAD(&session->watchers, watcher, link);
    event_active(session->step, 0, 0);
}

void session_unwatch(struct session_watcher *watcher)
{
    LIST_REMOVE(watcher, link);
    if (watcher->session->reader == watcher)
        watcher->session->reader = NULL;
    event_active(watcher->session->step, 0, 0);
}
