// What a stream sends: headers, messages as far as flow control allows, and the status in trailers.
#include <stdio.h>

#include "server/grpc/channel_internal.h"

// A stream pauses when it has queued the first, or its connection the second. Streams alone never reach the third, so
// a client that has let them stall can still stop its sessions.
#define STREAM_BACKLOG (64 * KIB)
#define CHANNEL_BACKLOG (8 * MIB)
#define MAX_BACKLOG (12 * MIB)
// For a stream that answers many requests, and so cannot pause.
#define MAX_STREAM_BACKLOG MIB

struct headers {
    nghttp2_nv items[5];
    size_t count;
    char status[12];
};

static void add(struct headers *headers, const char *name, const char *value)
{
    headers->items[headers->count++] = (nghttp2_nv){ (uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value) };
}

static void add_opening(struct headers *headers, const struct grpc_stream *stream)
{
    add(headers, ":status", stream->http_status);
    add(headers, "content-type", "application/grpc");
    add(headers, "grpc-accept-encoding", "identity");
}

static void check(struct grpc_stream *stream, bool succeeded)
{
    if (!succeeded)
        channel_fail(stream->channel, NGHTTP2_INTERNAL_ERROR, sonde_error_no_memory());
}

// A call without a message has its status in the only headers.
static void submit_status(struct grpc_stream *stream)
{
    nghttp2_session *session = stream->channel->session;
    struct headers headers = { 0 };
    if (!stream->headers_submitted)
        add_opening(&headers, stream);
    snprintf(headers.status, sizeof headers.status, "%d", (int)stream->status);
    add(&headers, "grpc-status", headers.status);
    if (stream->status_message.size)
        add(&headers, "grpc-message", buf_string(&stream->status_message));
    int result = stream->headers_submitted
                     ? nghttp2_submit_trailer(session, stream->id, headers.items, headers.count)
                     : nghttp2_submit_response(session, stream->id, headers.items, headers.count, NULL);
    check(stream, result == 0);
    stream->trailers_submitted = true;
}

static ssize_t read_response(nghttp2_session *session, int32_t id, uint8_t *to, size_t room, uint32_t *flags,
                             nghttp2_data_source *source, void *channel)
{
    struct grpc_stream *stream = source->ptr;
    int size = evbuffer_remove(stream->response, to, room);
    if (size <= 0)
        return NGHTTP2_ERR_DEFERRED;
    stream->channel->response_bytes -= (size_t)size;
    if (stream->ended && !evbuffer_get_length(stream->response)) {
        *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
        submit_status(stream);
    }
    return size;
}

void grpc_stream_send(struct grpc_stream *stream, struct bytes message)
{
    nghttp2_session *session = stream->channel->session;
    uint8_t prefix[GRPC_PREFIX_SIZE];
    grpc_prefix_write((uint32_t)message.size, prefix);
    size_t before = evbuffer_get_length(stream->response);
    check(stream, evbuffer_add(stream->response, prefix, sizeof prefix) == 0 &&
                      (!message.size || evbuffer_add(stream->response, message.data, message.size) == 0));
    stream->channel->response_bytes += evbuffer_get_length(stream->response) - before;
    if (stream->headers_submitted) {
        check(stream, nghttp2_session_resume_data(session, stream->id) != NGHTTP2_ERR_NOMEM);
        return;
    }
    struct headers headers = { 0 };
    add_opening(&headers, stream);
    nghttp2_data_provider provider = { .source.ptr = stream, .read_callback = read_response };
    check(stream, nghttp2_submit_response(session, stream->id, headers.items, headers.count, &provider) == 0);
    stream->headers_submitted = true;
}

bool grpc_stream_has_room(const struct grpc_stream *stream)
{
    return evbuffer_get_length(stream->response) < STREAM_BACKLOG && stream->channel->response_bytes < CHANNEL_BACKLOG;
}

bool response_is_overfull(const struct grpc_stream *stream)
{
    return evbuffer_get_length(stream->response) > MAX_STREAM_BACKLOG || stream->channel->response_bytes > MAX_BACKLOG;
}

void response_discard(struct grpc_stream *stream)
{
    size_t size = evbuffer_get_length(stream->response);
    stream->channel->response_bytes -= size;
    evbuffer_drain(stream->response, size);
}

void grpc_stream_end(struct grpc_stream *stream, const struct sonde_error *err)
{
    stream->owner = NULL;
    stream->ended = true;
    stream->status = err ? err->code : SONDE_OK;
    buf_clear(&stream->status_message);
    if (err)
        grpc_append_status_message(&stream->status_message, err->message);
    // Trailers need no window, so they get through to a client that has stopped reading.
    if (!evbuffer_get_length(stream->response))
        submit_status(stream);
}

void grpc_stream_abort(struct grpc_stream *stream, const struct sonde_error *err)
{
    if (stream->trailers_submitted)
        return;
    response_discard(stream);
    grpc_stream_end(stream, err);
}
