#include "server/session/offline.h"

#include <stdio.h>

#include "proto/message.h"
#include "server/buffer/journal.h"

struct sonde_error *offline_prepare(struct session *session)
{
    if ((!session_is_offline(session) && !session->flight) || session->recorder)
        return NULL;
    // A start that has failed may have ended these.
    if (session->flight)
        flight_begin(session->flight);
    if (session->snapshots)
        outbox_reopen(session->snapshots);
    struct recorder_options options = {
        .store = session_is_offline(session) ? session->table->store : NULL,
        .flight = session->flight,
        .config = session->config,
        .grant = &session->grant,
        .data_bell = &session->data_bell,
        .state_bell = &session->state_bell,
    };
    return recorder_create(&options, &session->recorder);
}

struct sonde_error *offline_check(struct session *session, enum recorder_phase phase, bool *there)
{
    if (!session->recorder)
        return NULL;
    struct recorder_report report = recorder_report(session->recorder);
    // Once it has begun to write, a failure ends the recording and no longer the call.
    if (report.error && report.phase != RECORDER_WRITING)
        return sonde_error_copy(report.error);
    if (report.phase >= RECORDER_READY && session_is_offline(session))
        snprintf(session->name, sizeof session->name, "%s", report.name);
    if (report.phase < phase && session->overdue)
        return sonde_error_create(SONDE_DEADLINE_EXCEEDED,
                                  "the device's disk does not answer, or is still being repaired; try again later");
    *there &= report.phase >= phase;
    return NULL;
}

struct sonde_error *offline_start(struct session *session)
{
    if (!session->recorder)
        return NULL;
    AUTO_PB(Pb__SessionHeader) header = NULL;
    SCOPED(buf) configs = { 0 };
    SCOPED(feed) feed = { .status_field = FEED_AS_FILE };
    TRY(session_header(session, &header));
    TRY(session_open_recorder_feed(session, &feed));
    // The answer to StartSession is still to read its notes.
    feed_find_lane(&feed, RECORD_JOURNAL)->keep = true;
    session_put_configs(session, FEED_AS_FILE, &configs);
    if (configs.failed)
        return sonde_error_no_memory();
    recorder_start(session->recorder, TAKE(header), &configs, &feed);
    return NULL;
}

// A program that is watched for days must not pay with its life for the last snapshot.
static void let_command_run_on(struct session *session, const char *reason)
{
    char text[320];
    snprintf(text, sizeof text, "no longer armed, because %s; the command runs on", reason);
    journal_add(session->journal, PB__JOURNAL_ENTRY__KIND__NOTE, "session", text, NULL);
    session->spent = true;
    VEC_EACH(slot, &session->slots)
        if (slot->instance)
            source_stop(slot->instance);
}

void offline_tend(struct session *session)
{
    const struct sonde_error *halt = session->recorder ? recorder_report(session->recorder).error : NULL;
    if (!halt || session->spent)
        return;
    bool is_at_limit = halt->code == SONDE_OUT_OF_RANGE;
    if (is_at_limit && session->flight && session_has_command(session))
        let_command_run_on(session, halt->message);
    else
        session_stop(session, halt->message, !is_at_limit);
}

bool offline_close(struct session *session, bool wait)
{
    if (!session->recorder)
        return true;
    recorder_finish(session->recorder, session->runs ? session->stop_reason : NULL, session->stopped_early);
    if (session->flight)
        flight_end(session->flight, wait || (session->doomed && !session->reader) ? 0
                                    : session->doomed                             ? SESSION_LINGER_TIME
                                                                                  : UINT64_MAX);
    if (!wait && recorder_report(session->recorder).phase != RECORDER_ENDED)
        return false;
    recorder_destroy(TAKE(session->recorder));
    if (session->snapshots)
        outbox_close(session->snapshots);
    return true;
}
