#include "server/net/frames.h"

#include "common/text.h"
#include "server/rpc/call.h"
#include "server/server.h"

// A stream pauses at the first, so a reply never waits behind much. At the second the client is not even reading
// its replies, and we stop reading its requests.
#define STREAM_BACKLOG (64 * KIB)
#define MAX_BACKLOG (8 * MIB)

struct frame_call {
    struct call call;
    LIST_ENTRY(frame_call) link;
    struct connection *connection;
    uint32_t id;
    bool had_turn; // It has sent since the backlog was last empty.
};

static void send_envelope(struct connection *connection, struct envelope envelope, const struct sonde_error *err)
{
    if (err) {
        envelope.status = err->code;
        envelope.error = bytes_of_string(err->message);
    }
    struct bytes frame;
    struct sonde_error *failure = frame_encode(&connection->server->codec, &envelope, connection->zstd, &frame);
    if (failure)
        link_fail(connection->link, failure);
    else
        link_write(connection->link, frame);
    if (link_backlog(connection->link) > MAX_BACKLOG)
        link_pause(connection->link, true);
    connection_note_growth(connection);
}

static void send_error(struct connection *connection, uint32_t call_id, struct sonde_error *err)
{
    send_envelope(connection, (struct envelope){ .call_id = call_id, .end = true }, err);
    sonde_error_destroy(err);
}

static void forget(struct frame_call *call)
{
    LIST_REMOVE(call, link);
    call->connection->call_count--;
    free(call);
}

static void door_send(struct call *base, struct bytes body, bool end, const struct sonde_error *err)
{
    struct frame_call *call = CONTAINER_OF(base, struct frame_call, call);
    send_envelope(call->connection, (struct envelope){ .call_id = call->id, .body = body, .end = end }, err);
    call->had_turn = true;
    if (end)
        forget(call);
}

static bool door_has_room(const struct call *base)
{
    const struct frame_call *call = CONTAINER_OF(base, struct frame_call, call);
    const struct link *link = call->connection->link;
    // Without a turn of its own, a stream could find the backlog full of a busier one's data for ever.
    return link_is_open(link) && link_backlog(link) < (call->had_turn ? STREAM_BACKLOG : MAX_BACKLOG);
}

static const struct door frame_door = { .send = door_send, .has_room = door_has_room };

static void cancel(struct frame_call *call)
{
    call->call.cancelled(call->call.keeper);
    forget(call);
}

static void cancel_calls(struct connection *connection)
{
    while (!LIST_EMPTY(&connection->calls))
        cancel(LIST_FIRST(&connection->calls));
}

static void wake(struct connection *connection)
{
    link_pause(connection->link, false);
    struct frame_call *call;
    LIST_FOREACH(call, &connection->calls, link) {
        call->had_turn = false;
        if (call->call.room)
            call->call.room(call->call.keeper);
    }
}

static struct sonde_error *hello(struct connection *connection, const struct envelope *envelope)
{
    SCOPED(buf) body = { 0 };
    bool zstd = false;
    TRY(connection_hello(connection, envelope->body, &zstd, &body));
    send_envelope(connection, (struct envelope){ envelope->call_id, .body = buf_bytes(&body), .end = true }, NULL);
    connection->zstd = zstd;
    return NULL;
}

static struct sonde_error *begin_call(struct connection *connection, const struct envelope *envelope)
{
    if (bytes_equal_string(envelope->method, "Hello"))
        return hello(connection, envelope);
    if (connection->call_count >= CONNECTION_MAX_CALLS)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED, "a connection can have at most %d calls open",
                                  CONNECTION_MAX_CALLS);
    struct frame_call *call = malloc(sizeof *call);
    if (!call)
        return sonde_error_no_memory();
    *call = (struct frame_call){
        .call = { .door = &frame_door, .server = connection->server, .caller = &connection->grant },
        .connection = connection,
        .id = envelope->call_id,
    };
    LIST_INSERT_HEAD(&connection->calls, call, link);
    connection->call_count++;
    call_dispatch(&call->call, envelope->method, envelope->body);
    return NULL;
}

// An error ends the connection.
static struct sonde_error *handle(struct connection *connection, const struct envelope *envelope)
{
    struct frame_call *open;
    LIST_FOREACH(open, &connection->calls, link)
        if (open->id == envelope->call_id)
            break;
    if (open && !envelope->end)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "the call id %u is still in use", envelope->call_id);
    struct sonde_error *err = NULL;
    if (open) {
        cancel(open);
        err = sonde_error_create(SONDE_CANCELLED, "the client cancelled the call");
    } else if (!envelope->end) {
        // With `end`, it is a cancellation that has crossed the call's last frame.
        err = begin_call(connection, envelope);
    }
    if (err)
        send_error(connection, envelope->call_id, err);
    return NULL;
}

static size_t receive(struct connection *connection, struct bytes input)
{
    struct frame_rules rules = { .limit = FRAME_MAX_REQUEST, .zstd = connection->zstd };
    struct envelope envelope;
    size_t size;
    struct sonde_error *err = frame_decode(&connection->server->codec, rules, input, &envelope, &size);
    if (!err && size)
        err = handle(connection, &envelope);
    if (err)
        connection_refuse(connection, err);
    return size;
}

// An error about the whole connection has the call id 0.
static void refuse(struct connection *connection, const struct sonde_error *err)
{
    cancel_calls(connection);
    send_envelope(connection, (struct envelope){ .end = true }, err);
    link_finish(connection->link);
}

static void finish(struct connection *connection)
{
    link_finish(connection->link);
}

const struct protocol frames_protocol = {
    .receive = receive,
    .wake = wake,
    .refuse = refuse,
    .finish = finish,
    .close = cancel_calls,
};
