// Shared by channel.c (the connection), request.c (what a stream receives) and response.c (what it sends).
#pragma once

#include <event2/buffer.h>
#include <nghttp2/nghttp2.h>
#include <sys/queue.h>

#include "server/grpc/channel.h"

#define MAX_HEADER_BYTES (16 * KIB)

struct grpc_channel {
    nghttp2_session *session;
    const struct grpc_callbacks *callbacks;
    void *context;
    struct grpc_limits limits;
    LIST_HEAD(, grpc_stream) streams;
    size_t stream_count;
    size_t request_bytes;  // Held for requests that are incomplete.
    size_t response_bytes; // Queued in all streams.
    size_t block_bytes;    // Of the headers or trailers that are coming in.
    uint32_t allowance;    // Frames that the client may still send without getting any work done.
    uint64_t last_refill;
    struct sonde_error *fault; // Why the connection must end.
    bool not_http2;
};

struct grpc_stream {
    LIST_ENTRY(grpc_stream) link;
    struct grpc_channel *channel;
    int32_t id;
    void *owner; // NULL before it is opened, and once it has been ended.

    char path[128];
    uint64_t timeout;
    bool is_post, is_grpc, from_browser, bad_timeout, names_encoding, many_messages;
    struct buf request;

    const char *http_status;
    struct evbuffer *response;
    struct buf status_message;
    enum sonde_code status;
    bool headers_submitted, ended, trailers_submitted;
};

void request_take_header(struct grpc_stream *stream, struct bytes name, struct bytes value);
void request_begin(struct grpc_stream *stream);
void request_take_data(struct grpc_stream *stream, struct bytes data);
void request_finish(struct grpc_stream *stream);
void request_discard(struct grpc_stream *stream);

// The client has let so much pile up that it gets no further answer with a body.
bool response_is_overfull(const struct grpc_stream *stream);
void response_discard(struct grpc_stream *stream);

// Tells the owner, if there still is one.
void stream_cancel(struct grpc_stream *stream);

// Ends the connection with GOAWAY. Consumes `err`.
void channel_fail(struct grpc_channel *channel, uint32_t http2_code, struct sonde_error *err);
