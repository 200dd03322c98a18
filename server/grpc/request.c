// What a stream receives: its headers, and messages out of its data.
#include <stdio.h>

#include "common/text.h"
#include "server/grpc/channel_internal.h"

#define MAX_REQUEST_BYTES (8 * MIB) // In all streams of a connection.

void request_discard(struct grpc_stream *stream)
{
    stream->channel->request_bytes -= stream->request.capacity;
    buf_deinit(&stream->request);
    stream->request = (struct buf){ 0 };
}

// Follows each step. It is here that the request is freed, because a handler may end the stream while it reads it.
static void settle(struct grpc_stream *stream, struct sonde_error *err)
{
    if (err) {
        stream_cancel(stream);
        grpc_stream_end(stream, err);
        sonde_error_destroy(err);
    }
    if (stream->ended || !stream->request.size)
        request_discard(stream);
}

void request_take_header(struct grpc_stream *stream, struct bytes name, struct bytes value)
{
    if (bytes_equal_string(name, ":path"))
        snprintf(stream->path, sizeof stream->path, "%.*s", (int)value.size, (const char *)value.data);
    else if (bytes_equal_string(name, ":method"))
        stream->is_post = bytes_equal_string(value, "POST");
    else if (bytes_equal_string(name, "content-type"))
        stream->is_grpc = grpc_is_content_type(value);
    else if (bytes_equal_string(name, "grpc-timeout"))
        stream->bad_timeout = !grpc_parse_timeout(value, &stream->timeout);
    else if (bytes_equal_string(name, "grpc-encoding"))
        stream->names_encoding = !bytes_equal_string(value, "identity");
    else if (bytes_equal_string(name, "origin"))
        stream->from_browser = true;
}

// With an HTTP status as well, for a client that knows no other.
static struct sonde_error *not_grpc(struct grpc_stream *stream, const char *http_status, enum sonde_code code,
                                    const char *text)
{
    stream->http_status = http_status;
    return sonde_error_create(code, "%s", text);
}

static struct sonde_error *open_stream(struct grpc_stream *stream)
{
    // A browser would lend any page its user's certificate, or its place on the device.
    if (stream->from_browser)
        return not_grpc(stream, "403", SONDE_PERMISSION_DENIED, "web pages may not call sonded");
    if (!stream->is_post)
        return not_grpc(stream, "405", SONDE_INVALID_ARGUMENT, "this port serves gRPC, whose method is POST");
    if (!stream->is_grpc)
        return not_grpc(stream, "415", SONDE_INVALID_ARGUMENT, "the content-type must be application/grpc");
    if (stream->channel->block_bytes > MAX_HEADER_BYTES)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED, "a call's metadata can have at most %zu bytes",
                                  MAX_HEADER_BYTES);
    if (stream->bad_timeout)
        return sonde_error_create(SONDE_INTERNAL, "grpc-timeout must be up to 8 digits and one of H, M, S, m, u, n");
    struct grpc_opening opening = { .stream = stream, .path = stream->path, .timeout = stream->timeout };
    TRY(stream->channel->callbacks->opened(stream->channel->context, &opening));
    stream->owner = opening.owner;
    stream->many_messages = opening.many_messages;
    return NULL;
}

void request_begin(struct grpc_stream *stream)
{
    settle(stream, open_stream(stream));
}

// `size` is that of the message at `offset` with its prefix, or 0 if it is incomplete.
static struct sonde_error *measure(const struct grpc_stream *stream, size_t offset, size_t *size)
{
    size_t left = stream->request.size - offset, limit = stream->channel->limits.request_size;
    *size = 0;
    if (left < GRPC_PREFIX_SIZE)
        return NULL;
    struct grpc_prefix prefix = grpc_prefix_read(stream->request.data + offset);
    if (prefix.flag == 1 && stream->names_encoding)
        return sonde_error_create(SONDE_UNIMPLEMENTED,
                                  "sonded takes no compressed requests; use the encoding 'identity'");
    if (prefix.flag)
        return sonde_error_create(SONDE_INTERNAL, "a message has the flag %u, which its grpc-encoding does not explain",
                                  prefix.flag);
    if (prefix.size > limit)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED, "a request of %u bytes is over the limit of %zu",
                                  prefix.size, limit);
    if (left - GRPC_PREFIX_SIZE >= prefix.size)
        *size = GRPC_PREFIX_SIZE + prefix.size;
    return NULL;
}

static struct sonde_error *deliver(struct grpc_stream *stream, size_t offset, size_t size)
{
    if (response_is_overfull(stream))
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED,
                                  "too many responses are unread on this connection; read or cancel those calls");
    struct bytes message = { stream->request.data + offset + GRPC_PREFIX_SIZE, size - GRPC_PREFIX_SIZE };
    stream->channel->callbacks->message(stream->owner, message);
    return NULL;
}

static struct sonde_error *not_one_message(void)
{
    return sonde_error_create(SONDE_UNIMPLEMENTED, "this method takes exactly one request message");
}

static struct sonde_error *take_data(struct grpc_stream *stream, struct bytes data)
{
    struct grpc_channel *channel = stream->channel;
    channel->request_bytes -= stream->request.capacity;
    buf_append(&stream->request, data.data, data.size);
    channel->request_bytes += stream->request.capacity;
    if (stream->request.failed)
        return sonde_error_no_memory();
    if (channel->request_bytes > MAX_REQUEST_BYTES)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED,
                                  "too many large requests are under way on this connection; send them in turn");
    size_t done = 0, size;
    TRY(measure(stream, 0, &size));
    if (!stream->many_messages)
        return size && size < stream->request.size ? not_one_message() : NULL;
    while (size) {
        TRY(deliver(stream, done, size));
        if (stream->ended)
            return NULL;
        done += size;
        TRY(measure(stream, done, &size));
    }
    buf_consume(&stream->request, done);
    return NULL;
}

void request_take_data(struct grpc_stream *stream, struct bytes data)
{
    settle(stream, take_data(stream, data));
}

static struct sonde_error *finish(struct grpc_stream *stream)
{
    size_t size;
    TRY(measure(stream, 0, &size));
    if (size != stream->request.size)
        return sonde_error_create(SONDE_INTERNAL, "the request ends in the middle of a message");
    if (!stream->many_messages)
        return size ? deliver(stream, 0, size) : not_one_message();
    stream->channel->callbacks->no_more_messages(stream->owner);
    return NULL;
}

void request_finish(struct grpc_stream *stream)
{
    settle(stream, finish(stream));
    request_discard(stream);
}
