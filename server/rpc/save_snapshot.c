// SaveSnapshot
#include <stdio.h>

#include "server/rpc/methods.h"
#include "server/session/triggers.h"

struct saving {
    struct session_watcher watcher;
    struct call *call;
    uint32_t number;
};

static void saving_destroy(void *argument)
{
    struct saving *saving = argument;
    session_unwatch(&saving->watcher);
    free(saving);
}

static bool is_saved(const struct saving *saving)
{
    return flight_report(saving->watcher.session->flight).saved >= saving->number;
}

static struct sonde_error *refuse_spent(const struct session *session)
{
    return sonde_error_create(SONDE_FAILED_PRECONDITION, "session %u is no longer armed: %s", session->id,
                              recorder_report(session->recorder).error->message);
}

static void answer(struct session_watcher *watcher)
{
    struct saving *saving = CONTAINER_OF(watcher, struct saving, watcher);
    Pb__SaveSnapshotResponse response = PB__SAVE_SNAPSHOT_RESPONSE__INIT;
    response.number = saving->number;
    if (is_saved(saving))
        call_reply(saving->call, &response.base);
    else if (watcher->session->spent && watcher->session->recorder)
        call_fail(saving->call, refuse_spent(watcher->session));
    else
        call_fail(saving->call, sonde_error_create(SONDE_ABORTED, "the session has ended without that snapshot: %s",
                                                   watcher->session->stop_reason));
    saving_destroy(saving);
}

static void on_changed(struct session_watcher *watcher)
{
    const struct session *session = watcher->session;
    if (is_saved(CONTAINER_OF(watcher, struct saving, watcher)) || session->spent || session_has_stopped(session))
        answer(watcher);
}

struct sonde_error *save_snapshot(struct call *call, const void *argument)
{
    const Pb__SaveSnapshotRequest *request = argument;
    struct session *session;
    TRY(find_started_session(call, request->session_id, &session));
    if (!session->flight)
        return sonde_error_create(SONDE_FAILED_PRECONDITION,
                                  "session %u is no flight recorder; 'sonde record --ring SIZE' starts one",
                                  session->id);
    if (session->goal != SESSION_TO_RUN)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "session %u has ended: %s", session->id,
                                  session->stop_reason);
    if (session->spent)
        return refuse_spent(session);
    struct saving *saving = malloc(sizeof *saving);
    if (!saving)
        return sonde_error_no_memory();
    char reason[sizeof call->caller->name + 32];
    snprintf(reason, sizeof reason, "%s asked for a snapshot", call->caller->name);
    *saving = (struct saving){ { .changed = on_changed, .evicted = answer }, call, triggers_fire(session, reason) };
    session_add_history(session, call->caller, "snapshot");
    session_watch(session, &saving->watcher);
    call->keeper = saving;
    call->cancelled = saving_destroy;
    return NULL;
}
