// FetchData and AcknowledgeData: a session's records, from its outboxes to its one reader.
#include <inttypes.h>

#include "common/loop.h"
#include "common/text.h"
#include "proto/pb.h"
#include "server/rpc/methods.h"

// Of FetchDataResponse.
enum {
    RESPONSE_ID = 2,
    HAS_MORE = 3,
    PLUGIN_DATA = 4,
    OPENING = 1000,
    SESSION_DATA = 1001
};

// Encrypting one takes about half a millisecond, which is how long other calls may have to wait.
#define BATCH_SIZE (128 * KIB)
// After a small batch, let more gather: a trickle then costs a thousand frames a second and not one per record.
#define SMALL_BATCH (16 * KIB)
#define GATHER_TIME NS_PER_MS
#define MAX_OPENING (3 * MIB) // As for a record.

struct fetch {
    struct session_watcher watcher;
    struct call *call;
    struct feed feed;
    struct event *data_rung, *again;
    struct buf response;   // Being gathered.
    size_t small_batch;    // Less if a ring is so small that it could overflow while we wait.
    bool only_plugin_data; // The reader would take a response without `plugin_data` for an empty one.
};

static void fetch_destroy(struct fetch *fetch)
{
    if (!fetch)
        return;
    if (fetch->watcher.session)
        session_unwatch(&fetch->watcher);
    event_destroy(fetch->data_rung);
    event_destroy(fetch->again);
    feed_deinit(&fetch->feed);
    buf_deinit(&fetch->response);
    free(fetch);
}
DEFINE_AUTO(fetch)

static void fetch_fail(struct fetch *fetch, struct sonde_error *err)
{
    call_fail(fetch->call, err);
    fetch_destroy(fetch);
}

// False if the fetch is over.
static bool send_response(struct fetch *fetch)
{
    pb_put_uint(&fetch->response, RESPONSE_ID, ++fetch->call->server->last_response_id);
    pb_put_uint(&fetch->response, HAS_MORE, true);
    if (fetch->response.failed) {
        fetch_fail(fetch, sonde_error_no_memory());
        return false;
    }
    call_send(fetch->call, buf_bytes(&fetch->response));
    buf_clear(&fetch->response);
    return true;
}

static void pump(evutil_socket_t fd, short what, void *argument)
{
    struct fetch *fetch = argument;
    struct session *session = fetch->watcher.session;
    if (what & EV_READ)
        bell_quiet(&session->data_bell);
    if (!call_has_room(fetch->call) || evtimer_pending(fetch->again, NULL))
        return;
    bell_arm(&session->data_bell);
    // A large opening and the largest record together would be more than the 4 MiB that gRPC clients take.
    fetch->feed.strict_budget = fetch->response.size >= BATCH_SIZE;
    struct feed_result result = feed_read(&fetch->feed, BATCH_SIZE, &fetch->response);
    size_t size = fetch->response.size;
    bool wanted = result.plugin_data || !fetch->only_plugin_data || size >= SMALL_BATCH || fetch->response.failed;
    if ((size || fetch->response.failed) && wanted) {
        if (!send_response(fetch))
            return;
        timer_set(fetch->again, result.caught_up && size < fetch->small_batch ? GATHER_TIME : 0);
    } else if (!result.caught_up) {
        timer_set(fetch->again, 0);
    }
    if (result.ended && session_has_stopped(session)) {
        pb_put_uint(&fetch->response, RESPONSE_ID, ++fetch->call->server->last_response_id);
        call_reply_encoded(fetch->call, &fetch->response);
        fetch_destroy(fetch);
    }
}

static void on_room(void *argument)
{
    struct fetch *fetch = argument;
    if (!evtimer_pending(fetch->again, NULL))
        timer_set(fetch->again, 0);
}

static void on_changed(struct session_watcher *watcher)
{
    on_room(CONTAINER_OF(watcher, struct fetch, watcher));
}

static void on_evicted(struct session_watcher *watcher)
{
    const struct session *session = watcher->session;
    fetch_fail(CONTAINER_OF(watcher, struct fetch, watcher),
               sonde_error_create(SONDE_DATA_LOSS, "session %u was destroyed before all its data had been read: %s",
                                  session->id, session->stop_reason));
}

static void on_cancelled(void *fetch)
{
    fetch_destroy(fetch);
}

static struct sonde_error *check_cursors(const struct feed *feed, Pb__SourceCursor *const *cursors, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const Pb__SourceCursor *cursor = cursors[i];
        const struct feed_lane *lane = feed_find_lane(feed, cursor->source);
        if (!lane)
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "the session has no source '%.100s'", cursor->source);
        if (!outbox_has_reached(lane->outbox, cursor->sequence, cursor->definition))
            return sonde_error_create(SONDE_OUT_OF_RANGE,
                                      "%s has not got to record %" PRIu64 " and definition %" PRIu64
                                      " yet; is this cursor from another session?",
                                      cursor->source, cursor->sequence, cursor->definition);
    }
    return NULL;
}

// Releases what the cursors have passed, and moves the feed there.
static struct sonde_error *apply_cursors(struct feed *feed, Pb__SourceCursor *const *cursors, size_t count)
{
    TRY(check_cursors(feed, cursors, count));
    for (size_t i = 0; i < count; i++) {
        struct feed_lane *lane = feed_find_lane(feed, cursors[i]->source);
        lane->reader.sequence = cursors[i]->sequence;
        lane->reader.definition = cursors[i]->definition;
        outbox_release(lane->outbox, cursors[i]->sequence);
    }
    return NULL;
}

static struct sonde_error *put_opening(const struct session *session, struct buf *response)
{
    AUTO_PB(Pb__SessionHeader) header = NULL;
    TRY(session_header(session, &header));
    feed_put_message(response, OPENING, RECORD_SESSION, &header->base);
    session_put_configs(session, OPENING, response);
    if (response->size > MAX_OPENING)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED,
                                  "the session's configs are too large for one response; fetch with `skip_opening`");
    return response->failed ? sonde_error_no_memory() : NULL;
}

struct sonde_error *fetch_data(struct call *call, const void *argument)
{
    const Pb__FetchDataRequest *request = argument;
    struct session *session;
    TRY(find_started_session(call, request->session_id, &session));
    // Its records go to its file.
    if (session_is_offline(session)) {
        call_reply_encoded(call, &(struct buf){ 0 });
        return NULL;
    }
    AUTO(fetch) fetch = malloc(sizeof *fetch);
    if (!fetch)
        return sonde_error_no_memory();
    *fetch = (struct fetch){
        .watcher = { .changed = on_changed, .evicted = on_evicted },
        .call = call,
        .feed = { SESSION_DATA, .keep = request->acknowledged, .final_status_only = !request->acknowledged },
        .data_rung = event_new(call->server->base, session->data_bell.fd, EV_READ | EV_PERSIST, pump, fetch),
        .again = evtimer_new(call->server->base, pump, fetch),
        .only_plugin_data = !request->acknowledged && !session->output && !session->snapshots,
    };
    if (!fetch->data_rung || !fetch->again || event_add(fetch->data_rung, NULL) < 0)
        return sonde_error_no_memory();
    TRY(session_open_feed(session, PLUGIN_DATA, &fetch->feed));
    fetch->small_batch = feed_small_batch(&fetch->feed, SMALL_BATCH);
    if (!request->skip_opening)
        TRY(put_opening(session, &fetch->response));
    TRY(apply_cursors(&fetch->feed, request->cursors, request->n_cursors));

    if (session->reader)
        fetch_fail(CONTAINER_OF(session->reader, struct fetch, watcher),
                   sonde_error_create(SONDE_ABORTED, "another FetchData call has taken session %u over", session->id));
    session->reader = &fetch->watcher;
    session_watch(session, &fetch->watcher);
    call->cancelled = on_cancelled;
    call->room = on_room;
    call->keeper = TAKE(fetch);
    return NULL;
}

struct sonde_error *acknowledge_data(struct call *call, const void *argument)
{
    const Pb__AcknowledgeDataRequest *request = argument;
    struct session *session;
    TRY(find_started_session(call, request->session_id, &session));
    if (session_is_offline(session))
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "session %u is OFFLINE, and streams nothing", session->id);
    SCOPED(feed) feed = { 0 };
    TRY(session_open_feed(session, 0, &feed));
    TRY(apply_cursors(&feed, request->cursors, request->n_cursors));
    call_reply_encoded(call, &(struct buf){ 0 });
    return NULL;
}
