// One call of a method, whichever door it came in by. A handler answers at once, or keeps the call and answers later.
#pragma once

#include "proto/message.h"
#include "server/policy.h"

struct call;

// How a transport carries the answers.
struct door {
    // With `end`, the call is freed. `err` stays the caller's.
    void (*send)(struct call *call, struct bytes body, bool end, const struct sonde_error *err);
    bool (*has_room)(const struct call *call);
};

struct call {
    const struct door *door;
    struct server *server;
    const struct grant *caller;

    // Set by a handler that keeps the call. They are called from the loop, never from inside a call_ function.
    void *keeper;
    void (*cancelled)(void *keeper); // The client has given up or is gone. The call must not be used any more.
    void (*room)(void *keeper);      // Optional: call_has_room() may have become true.
};

// One message of a stream. A stream sends only while it has room, which bounds what a slow client costs.
static inline void call_send(struct call *call, struct bytes body)
{
    call->door->send(call, body, false, NULL);
}

static inline bool call_has_room(const struct call *call)
{
    return call->door->has_room(call);
}

// These three end the call.

static inline void call_fail(struct call *call, struct sonde_error *err)
{
    call->door->send(call, (struct bytes){ 0 }, true, err);
    sonde_error_destroy(err);
}

static inline void call_reply_encoded(struct call *call, const struct buf *body)
{
    if (body->failed)
        call_fail(call, sonde_error_no_memory());
    else
        call->door->send(call, buf_bytes(body), true, NULL);
}

static inline void call_reply(struct call *call, const ProtobufCMessage *response)
{
    SCOPED(buf) body = { 0 };
    message_pack(response, &body);
    call_reply_encoded(call, &body);
}

// Runs the named method.
void call_dispatch(struct call *call, struct bytes method, struct bytes body);

// Whether it answers with any number of messages, and not with exactly one.
bool call_is_stream(const char *method);
