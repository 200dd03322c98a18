// The methods that move a session along. Each sets a goal, and answers once the session has got there.
#include <stdio.h>

#include "proto/pb.h"
#include "server/buffer/journal.h"
#include "server/rpc/methods.h"
#include "server/session/triggers.h"

// Of their responses.
enum {
    SESSION_ID_FIELD = 2,
    PLUGIN_STATUS_FIELD = 3,
    NAME_FIELD = 1000,
    ENVIRONMENT_FIELD = 1000,
    NOTES_FIELD = 1001,
};

enum awaited {
    CREATION,
    START,
    STOP
};

struct watch {
    struct session_watcher watcher;
    struct pending *pending; // NULL once this session is done.
};

// A call that waits for one session or, with stop_all and destroy_all, for several.
struct pending {
    struct call *call;
    enum awaited awaited;
    uint32_t runs_before;
    struct buf response;
    struct sonde_error *error;
    size_t count, left;
    struct watch watches[];
};

static void pending_destroy(void *argument)
{
    struct pending *pending = argument;
    for (size_t i = 0; i < pending->count; i++)
        if (pending->watches[i].pending)
            session_unwatch(&pending->watches[i].watcher);
    buf_deinit(&pending->response);
    sonde_error_destroy(pending->error);
    free(pending);
}

// Nobody would learn the id of this session, unless a token lets the client ask again.
static void creation_cancelled(void *argument)
{
    struct pending *pending = argument;
    struct session *session = pending->watches[0].watcher.session;
    if (!session->request->token)
        session_doom(session, "its creation was cancelled", true);
    pending_destroy(pending);
}

static void answer_if_done(struct pending *pending)
{
    if (pending->left)
        return;
    if (pending->error)
        call_fail(pending->call, TAKE(pending->error));
    else
        call_reply_encoded(pending->call, &pending->response);
    pending_destroy(pending);
}

static void put_note(void *response, const Pb__JournalEntry *note)
{
    message_put(response, NOTES_FIELD, &note->base);
}

static void settle(struct watch *watch, struct sonde_error *err)
{
    struct pending *pending = TAKE(watch->pending);
    const struct session *session = watch->watcher.session;
    sonde_error_destroy(pending->error);
    pending->error = err;
    if (pending->awaited == CREATION) {
        pb_put_uint(&pending->response, SESSION_ID_FIELD, session->id);
        pb_put_string(&pending->response, NAME_FIELD, session->name);
    }
    session_put_plugin_status(session, PLUGIN_STATUS_FIELD, &pending->response);
    if (pending->awaited == START)
        VEC_EACH(variable, &session->variables)
            message_put(&pending->response, ENVIRONMENT_FIELD, &(*variable)->base);
    if (pending->awaited == START && session_is_offline(session))
        journal_each_note(session->journal, put_note, &pending->response);
    session_unwatch(&watch->watcher);
    pending->left--;
    answer_if_done(pending);
}

static bool has_arrived(const struct pending *pending, const struct session *session)
{
    if (pending->awaited == CREATION)
        return session->state == SESSION_READY || session->runs;
    return pending->awaited == START ? session->runs > pending->runs_before : session_has_stopped(session);
}

static struct sonde_error *why_not(const struct session *session)
{
    if (session->failure)
        return sonde_error_copy(session->failure);
    return sonde_error_create(SONDE_ABORTED, "session %u was stopped meanwhile: %s", session->id, session->stop_reason);
}

static void on_changed(struct session_watcher *watcher)
{
    struct watch *watch = CONTAINER_OF(watcher, struct watch, watcher);
    if (has_arrived(watch->pending, watcher->session))
        settle(watch, NULL);
    else if (session_has_stopped(watcher->session))
        settle(watch, why_not(watcher->session));
}

static void on_evicted(struct session_watcher *watcher)
{
    settle(CONTAINER_OF(watcher, struct watch, watcher), why_not(watcher->session));
}

// Allocated before the goal is set, so that a call that has had an effect cannot fail for want of memory.
static struct pending *pending_create(struct call *call, enum awaited awaited, size_t most_sessions)
{
    struct pending *pending = calloc(1, sizeof *pending + most_sessions * sizeof *pending->watches);
    if (pending) {
        pending->call = call;
        pending->awaited = awaited;
    }
    return pending;
}

static void pending_add(struct pending *pending, struct session *session)
{
    struct watch *watch = &pending->watches[pending->count++];
    *watch = (struct watch){ .watcher = { .changed = on_changed, .evicted = on_evicted }, .pending = pending };
    session_watch(session, &watch->watcher);
    pending->left++;
}

static void pending_wait(struct pending *pending)
{
    pending->call->keeper = pending;
    pending->call->cancelled = pending->awaited == CREATION ? creation_cancelled : pending_destroy;
    answer_if_done(pending);
}

struct sonde_error *create_session(struct call *call, const void *argument)
{
    const Pb__CreateSessionRequest *request = argument;
    struct sessions *table = &call->server->sessions;
    if (call->server->shutting_down)
        return sonde_error_create(SONDE_ABORTED, "the server is shutting down");
    AUTO_FREE struct pending *pending = pending_create(call, CREATION, 1);
    if (!pending)
        return sonde_error_no_memory();
    struct session *session = sessions_find_by_token(table, call->caller, request->token);
    if (!session) {
        TRY(leases_admit(call->server->leases, request->lease));
        TRY(session_create(table, call->caller, request, &session));
    }
    pending_add(pending, session);
    pending_wait(TAKE(pending));
    return NULL;
}

struct sonde_error *start_session(struct call *call, const void *argument)
{
    const Pb__StartSessionRequest *request = argument;
    struct session *session;
    TRY(sessions_find(&call->server->sessions, call->caller, request->session_id, &session));
    AUTO_FREE struct pending *pending = pending_create(call, START, 1);
    if (!pending)
        return sonde_error_no_memory();
    if (!request->once || session->goal == SESSION_TO_PREPARE) {
        TRY(leases_admit(call->server->leases, session->request->lease));
        pending->runs_before = session->runs;
        TRY(session_start(session, request->update_configs, request->n_update_configs));
        session_add_history(session, call->caller, "start");
        session->detached = request->detach && session_is_offline(session);
    }
    pending_add(pending, session);
    pending_wait(TAKE(pending));
    return NULL;
}

static struct sonde_error *end_sessions(struct call *call, uint32_t id, bool all, bool destroy)
{
    struct sessions *table = &call->server->sessions;
    struct session *named = NULL, *session;
    if (!all)
        TRY(sessions_find(table, call->caller, id, &named));
    if (named && !destroy && named->goal == SESSION_TO_PREPARE)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "session %u has not been started", id);
    size_t count = 0;
    LIST_FOREACH(session, &table->all, link)
        count++;
    struct pending *pending = pending_create(call, STOP, count);
    if (!pending)
        return sonde_error_no_memory();
    LIST_FOREACH(session, &table->all, link) {
        bool chosen = all ? !session->doomed && grant_controls(call->caller, session->grant.name) : session == named;
        if (!chosen || (!destroy && session->goal == SESSION_TO_PREPARE))
            continue;
        char reason[sizeof session->stop_reason + sizeof call->caller->name];
        snprintf(reason, sizeof reason, "%s stopped it", call->caller->name);
        if (session->goal == SESSION_TO_RUN)
            session_add_history(session, call->caller, "stop");
        (destroy ? session_doom : session_stop)(session, reason, strcmp(call->caller->name, session->grant.name) != 0);
        pending_add(pending, session);
    }
    pending_wait(pending);
    return NULL;
}

struct sonde_error *stop_session(struct call *call, const void *argument)
{
    const Pb__StopSessionRequest *request = argument;
    if (request->command_exit && !request->stop_all) {
        struct session *session;
        TRY(sessions_find(&call->server->sessions, call->caller, request->session_id, &session));
        if (session->state == SESSION_RUNNING && session->goal == SESSION_TO_RUN) {
            triggers_see_exit(session, request->command_exit);
            session_stop(session, "the command exited", false);
        }
    }
    return end_sessions(call, request->session_id, request->stop_all, false);
}

struct sonde_error *destroy_session(struct call *call, const void *argument)
{
    const Pb__DestroySessionRequest *request = argument;
    return end_sessions(call, request->session_id, request->destroy_all, true);
}

struct sonde_error *keep_session(struct call *call, const void *argument)
{
    const Pb__KeepSessionRequest *request = argument;
    struct session *session;
    TRY(sessions_find(&call->server->sessions, call->caller, request->session_id, &session));
    TRY(session_keep(session, request->keep_alive_time));
    call_reply_encoded(call, &(struct buf){ 0 });
    return NULL;
}

struct sonde_error *pause_session(struct call *call, const void *argument)
{
    const Pb__PauseSessionRequest *request = argument;
    struct session *session;
    TRY(find_started_session(call, request->session_id, &session));
    session_pause(session, request->paused);
    call_reply_encoded(call, &(struct buf){ 0 });
    return NULL;
}

struct sonde_error *find_started_session(const struct call *call, uint32_t id, struct session **ret)
{
    TRY(sessions_find(&call->server->sessions, call->caller, id, ret));
    if (!(*ret)->runs)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "session %u has not been started; call StartSession first",
                                  id);
    return NULL;
}
