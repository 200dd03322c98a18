// ListSessions
#include "server/rpc/methods.h"

enum {
    SESSIONS_FIELD = 1
};

static void put_session(const struct session *session, struct buf *out)
{
    AUTO_PB(Pb__SessionHeader) header = NULL;
    AUTO(sonde_error) err = session_header(session, &header);
    if (err) {
        out->failed = true;
        return;
    }
    Pb__SessionInfo info = PB__SESSION_INFO__INIT;
    info.id = session->id;
    info.name = header->name;
    info.owner = header->owner;
    info.state = session->in_run ? PB__SESSION_INFO__STATE__RUNNING
                 : session->runs ? PB__SESSION_INFO__STATE__STOPPED
                                 : PB__SESSION_INFO__STATE__CREATED;
    info.offline = session_is_offline(session);
    info.flight_recorder = session->flight != NULL;
    info.spent = session->spent;
    info.snapshots = session->flight ? flight_report(session->flight).saved : 0;
    info.sources = header->sources;
    info.n_sources = header->n_sources;
    info.labels = header->labels;
    info.n_labels = header->n_labels;
    if (session->runs) {
        info.started = header->clocks->realtime;
        info.elapsed = clock_boottime() - header->clocks->boottime;
    }
    message_put(out, SESSIONS_FIELD, &info.base);
}

struct sonde_error *list_sessions(struct call *call, const void *request)
{
    SCOPED(buf) response = { 0 };
    const struct session *session;
    LIST_FOREACH(session, &call->server->sessions.all, link)
        if (!session->doomed &&
            (call->caller->role == ROLE_VIEWER || grant_controls(call->caller, session->grant.name)))
            put_session(session, &response);
    call_reply_encoded(call, &response);
    return NULL;
}
