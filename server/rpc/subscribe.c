// SubscribeProfilerEvt: what has happened to the plugins in this run, from its start, until the session stops.
#include "proto/pb.h"
#include "server/rpc/methods.h"

// Of SubscribeProfilerEvtResponse.
enum {
    RESPONSE_ID = 2,
    HAS_MORE = 3
};

struct subscription {
    struct session_watcher watcher;
    struct call *call;
    uint32_t run;
    size_t sent; // Bytes of the session's `plugin_events`. There are a few per plugin, so room is no concern.
};

static void subscription_destroy(void *argument)
{
    struct subscription *subscription = argument;
    session_unwatch(&subscription->watcher);
    free(subscription);
}

static void finish(struct session_watcher *watcher)
{
    struct subscription *subscription = CONTAINER_OF(watcher, struct subscription, watcher);
    SCOPED(buf) response = { 0 };
    pb_put_uint(&response, RESPONSE_ID, ++subscription->call->server->last_response_id);
    call_reply_encoded(subscription->call, &response);
    subscription_destroy(subscription);
}

static void on_changed(struct session_watcher *watcher)
{
    struct subscription *subscription = CONTAINER_OF(watcher, struct subscription, watcher);
    const struct session *session = watcher->session;
    const struct buf *events = &session->plugin_events;
    if (subscription->run != session->runs) {
        subscription->run = session->runs;
        subscription->sent = 0;
    }
    if (events->size > subscription->sent) {
        SCOPED(buf) response = { 0 };
        pb_put_uint(&response, RESPONSE_ID, ++subscription->call->server->last_response_id);
        pb_put_uint(&response, HAS_MORE, true);
        buf_append(&response, events->data + subscription->sent, events->size - subscription->sent);
        subscription->sent = events->size;
        if (response.failed || events->failed) {
            call_fail(subscription->call, sonde_error_no_memory());
            subscription_destroy(subscription);
            return;
        }
        call_send(subscription->call, buf_bytes(&response));
    }
    if (session_has_stopped(session))
        finish(watcher);
}

struct sonde_error *subscribe_profiler_events(struct call *call, const void *argument)
{
    const Pb__SubscribeProfilerEvtRequest *request = argument;
    struct session *session;
    TRY(find_started_session(call, request->session_id, &session));
    struct subscription *subscription = malloc(sizeof *subscription);
    if (!subscription)
        return sonde_error_no_memory();
    *subscription = (struct subscription){ .watcher = { .changed = on_changed, .evicted = finish }, .call = call };
    session_watch(session, &subscription->watcher);
    call->keeper = subscription;
    call->cancelled = subscription_destroy;
    return NULL;
}
