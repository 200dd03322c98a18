#include "server/grpc/door.h"

#include "common/loop.h"
#include "common/text.h"
#include "server/grpc/channel.h"
#include "server/grpc/health.h"
#include "server/grpc/reflection.h"
#include "server/server.h"

// Output stays in the streams' queues while the link has this much, so a reply never waits behind more.
#define LINK_BACKLOG (64 * KIB)
// How long a connection that is on its way out may take to read the rest.
#define PARTING_TIME (10 * NS_PER_S)

struct grpc_door {
    struct connection *connection;
    struct grpc_channel *channel;
    LIST_HEAD(, grpc_call) calls;
    struct event *flush; // Activated when there may be output: nghttp2 cannot be asked for it from its callbacks.
    struct event *overdue;
    struct buf output;           // Scratch. Allocating it anew for each batch would cost page faults.
    struct sonde_error *refusal; // The answer to every call from now on.
    bool has_been_called, going_away;
};

struct grpc_call {
    struct call call;
    LIST_ENTRY(grpc_call) link;
    struct grpc_door *door;
    struct grpc_stream *stream;
    const struct route *route;
    struct event *deadline;
    bool wants_room;
    char method[];
};

struct sonde_error *grpc_check_built(void)
{
    return NULL;
}

static struct grpc_call *call_of(const struct call *base)
{
    return CONTAINER_OF(base, struct grpc_call, call);
}

static void forget(struct grpc_call *call)
{
    event_active(call->door->flush, 0, 0);
    event_destroy(call->deadline);
    LIST_REMOVE(call, link);
    free(call);
}

static void door_send(struct call *base, struct bytes body, bool end, const struct sonde_error *err)
{
    struct grpc_call *call = call_of(base);
    // Streams cut their data to size. A list has no pages.
    AUTO(sonde_error) too_large = NULL;
    if (end && body.size > GRPC_MAX_RESPONSE)
        err = too_large = sonde_error_create(SONDE_RESOURCE_EXHAUSTED,
                                             "the response has %zu bytes, and gRPC clients take 4 MiB; ask for one "
                                             "item by name, or remove some",
                                             body.size);
    // A stream may end without a last message, but a single response is due even if it is empty.
    if (!err && (body.size || !end || !call_is_stream(call->method)))
        grpc_stream_send(call->stream, body);
    connection_note_growth(call->door->connection);
    if (end) {
        grpc_stream_end(call->stream, err);
        forget(call);
    } else {
        event_active(call->door->flush, 0, 0);
    }
}

static bool door_has_room(const struct call *base)
{
    struct grpc_call *call = call_of(base);
    call->wants_room = !link_is_open(call->door->connection->link) || !grpc_stream_has_room(call->stream);
    return !call->wants_room;
}

static const struct door calls_door = { .send = door_send, .has_room = door_has_room };

static struct sonde_error *serve_hello(struct call *call, struct bytes request)
{
    SCOPED(buf) response = { 0 };
    TRY(connection_hello(call_of(call)->door->connection, request, NULL, &response));
    call_reply_encoded(call, &response);
    return NULL;
}

static struct sonde_error *serve_profiler(struct call *call, struct bytes request)
{
    call_dispatch(call, bytes_of_string(call_of(call)->method), request);
    return NULL;
}

static struct sonde_error *serve_reflection(struct call *call, struct bytes request)
{
    SCOPED(buf) response = { 0 };
    TRY(reflection_answer(request, &response));
    call_send(call, buf_bytes(&response));
    return NULL;
}

static const struct route {
    const char *service;
    const char *method; // NULL for any.
    struct sonde_error *(*serve)(struct call *call, struct bytes request);
    bool many_requests;
} routes[] = {
    { "/" PROFILER_SERVICE "/", "Hello", serve_hello },
    { "/" PROFILER_SERVICE "/", NULL, serve_profiler },
    { "/grpc.health.v1.Health/", "Check", health_check },
    { "/grpc.health.v1.Health/", "Watch", health_watch },
    { "/grpc.reflection.v1.ServerReflection/", "ServerReflectionInfo", serve_reflection, true },
    { "/grpc.reflection.v1alpha.ServerReflection/", "ServerReflectionInfo", serve_reflection, true },
};

static const struct route *find_route(const char *path)
{
    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++) {
        size_t length = strlen(route->service);
        if (strncmp(path, route->service, length) == 0 && (!route->method || strcmp(path + length, route->method) == 0))
            return route;
    }
    return NULL;
}

static void on_cancelled(void *argument)
{
    struct grpc_call *call = argument;
    if (call->call.cancelled)
        call->call.cancelled(call->call.keeper);
    forget(call);
}

static void on_deadline(evutil_socket_t fd, short what, void *argument)
{
    struct grpc_call *call = argument;
    AUTO(sonde_error) err = sonde_error_create(SONDE_DEADLINE_EXCEEDED, "the call's deadline has passed");
    grpc_stream_abort(call->stream, err);
    on_cancelled(call);
}

static struct sonde_error *on_opened(void *argument, struct grpc_opening *opening)
{
    struct grpc_door *door = argument;
    struct connection *connection = door->connection;
    door->has_been_called = true;
    if (door->refusal)
        return sonde_error_copy(door->refusal);
    const struct route *route = find_route(opening->path);
    if (!route)
        return sonde_error_create(SONDE_UNIMPLEMENTED,
                                  "sonded has no method '%s'; its paths are /" PROFILER_SERVICE "/<Method>",
                                  opening->path);
    const char *method = opening->path + strlen(route->service);
    AUTO_FREE struct grpc_call *call = malloc(sizeof *call + strlen(method) + 1);
    if (!call)
        return sonde_error_no_memory();
    *call = (struct grpc_call){
        .call = { .door = &calls_door, .server = connection->server, .caller = &connection->grant },
        .door = door,
        .stream = opening->stream,
        .route = route,
    };
    memcpy(call->method, method, strlen(method) + 1);
    if (opening->timeout != GRPC_NO_TIMEOUT) {
        if (!(call->deadline = evtimer_new(connection->server->base, on_deadline, call)))
            return sonde_error_no_memory();
        timer_set(call->deadline, opening->timeout);
    }
    LIST_INSERT_HEAD(&door->calls, call, link);
    opening->many_messages = route->many_requests;
    opening->owner = TAKE(call);
    return NULL;
}

static void on_message(void *argument, struct bytes message)
{
    struct grpc_call *call = argument;
    struct sonde_error *err = call->route->serve(&call->call, message);
    if (err)
        call_fail(&call->call, err);
}

static void on_no_more_messages(void *argument)
{
    struct grpc_call *call = argument;
    grpc_stream_end(call->stream, NULL);
    forget(call);
}

static const struct grpc_callbacks channel_callbacks = { on_opened, on_message, on_no_more_messages, on_cancelled };

static void offer_room(struct grpc_door *door, bool to_all)
{
    struct grpc_call *call;
    LIST_FOREACH(call, &door->calls, link)
        if (call->call.room && (to_all || (call->wants_room && door_has_room(&call->call))))
            call->call.room(call->call.keeper);
}

// Consumes `err`.
static void hang_up(struct grpc_door *door, struct sonde_error *err)
{
    if (err) {
        connection_expel(door->connection, err);
        grpc_channel_fail_all(door->channel, err, true);
        sonde_error_destroy(err);
    }
    link_finish(door->connection->link);
}

// Gives the link all that flow control allows, or with `bounded` only as much as it should hold.
static struct sonde_error *write_output(struct grpc_door *door, bool bounded)
{
    struct link *link = door->connection->link;
    struct buf *output = &door->output;
    while (link_is_open(link) && (!bounded || link_backlog(link) < LINK_BACKLOG)) {
        buf_clear(output);
        struct sonde_error *err = grpc_channel_take_output(door->channel, bounded ? LINK_BACKLOG : SIZE_MAX, output);
        if (output->size && !output->failed)
            link_write(link, buf_bytes(output));
        if (err || !output->size)
            return err;
    }
    return NULL;
}

static void flush(struct grpc_door *door)
{
    struct link *link = door->connection->link;
    if (!link_is_open(link))
        return;
    // A client shows the status of a call, but hardly the text of GOAWAY. So one that was never let in gets to call.
    if (door->refusal && door->has_been_called && !door->going_away) {
        door->going_away = true;
        grpc_channel_go_away(door->channel, door->refusal->message);
    }
    struct sonde_error *err = write_output(door, true);
    if (err || grpc_channel_is_done(door->channel)) {
        hang_up(door, err);
        return;
    }
    link_pause(link, link_backlog(link) && grpc_channel_is_congested(door->channel));
    offer_room(door, false);
}

static void on_flush(evutil_socket_t fd, short what, void *door)
{
    flush(door);
}

static void on_overdue(evutil_socket_t fd, short what, void *door)
{
    hang_up(door, NULL);
}

static size_t receive(struct connection *connection, struct bytes input)
{
    struct grpc_door *door = connection->grpc;
    struct sonde_error *err = grpc_channel_receive(door->channel, input, clock_boottime());
    if (err) {
        sonde_error_destroy(write_output(door, false));
        hang_up(door, err);
    }
    flush(door);
    return input.size;
}

static void wake(struct connection *connection)
{
    if (!connection->grpc)
        return;
    offer_room(connection->grpc, true);
    event_active(connection->grpc->flush, 0, 0);
}

static size_t memory(const struct connection *connection)
{
    return connection->grpc ? grpc_channel_memory(connection->grpc->channel) : 0;
}

static void part(struct grpc_door *door, const struct sonde_error *err, bool discard)
{
    if (!door->refusal) {
        door->refusal = sonde_error_copy(err);
        timer_set(door->overdue, PARTING_TIME);
    }
    grpc_channel_fail_all(door->channel, err, discard);
    flush(door);
}

static void refuse(struct connection *connection, const struct sonde_error *err)
{
    if (connection->grpc)
        part(connection->grpc, err, true);
    else
        link_finish(connection->link);
}

static void finish(struct connection *connection)
{
    struct grpc_door *door = connection->grpc;
    if (!door) {
        link_finish(connection->link);
        return;
    }
    AUTO(sonde_error) err = sonde_error_create(SONDE_UNAVAILABLE, "the server is shutting down");
    door->has_been_called = true;
    part(door, err, false);
}

static void grpc_door_destroy(struct grpc_door *door)
{
    if (!door)
        return;
    grpc_channel_destroy(door->channel);
    event_destroy(door->flush);
    event_destroy(door->overdue);
    buf_deinit(&door->output);
    sonde_error_destroy(door->refusal);
    free(door);
}
DEFINE_AUTO(grpc_door)

// Our settings wait for the client's first bytes, so that a browser gets an answer which it can show.
static struct sonde_error *open_door(struct connection *connection)
{
    AUTO(grpc_door) door = calloc(1, sizeof *door);
    if (!door)
        return sonde_error_no_memory();
    door->connection = connection;
    door->flush = event_new(connection->server->base, -1, 0, on_flush, door);
    door->overdue = evtimer_new(connection->server->base, on_overdue, door);
    if (!door->flush || !door->overdue)
        return sonde_error_no_memory();
    struct grpc_limits limits = { .streams = CONNECTION_MAX_CALLS, .request_size = FRAME_MAX_REQUEST };
    TRY(grpc_channel_create(&channel_callbacks, door, limits, &door->channel));
    connection->grpc = TAKE(door);
    return NULL;
}

static void close_door(struct connection *connection)
{
    grpc_door_destroy(TAKE(connection->grpc));
}

const struct protocol grpc_protocol = {
    .open = open_door,
    .receive = receive,
    .wake = wake,
    .memory = memory,
    .refuse = refuse,
    .finish = finish,
    .close = close_door,
};
