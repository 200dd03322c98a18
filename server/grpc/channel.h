// The server's end of one gRPC connection, on nghttp2. It does no I/O and reads no clock: bytes become callbacks, and
// answers become bytes.
#pragma once

#include "common/buf.h"
#include "common/error.h"
#include "server/grpc/wire.h"

struct grpc_channel;
struct grpc_stream;

// A well-formed request, once its headers are in.
struct grpc_opening {
    struct grpc_stream *stream;
    const char *path;
    uint64_t timeout;

    // Set by the callee, unless it fails.
    void *owner;
    bool many_messages; // Otherwise there must be exactly one, which is delivered when the request has ended.
};

// Called from inside grpc_channel_receive(), _take_output() and _fail_all(). They may call only grpc_stream_ functions.
struct grpc_callbacks {
    struct sonde_error *(*opened)(void *context, struct grpc_opening *opening); // An error is the answer.
    void (*message)(void *owner, struct bytes message);
    void (*no_more_messages)(void *owner); // Only with `many_messages`.
    void (*cancelled)(void *owner);        // The stream must not be used any more.
};

struct grpc_limits {
    uint32_t streams;
    size_t request_size;
};

struct sonde_error *grpc_channel_create(const struct grpc_callbacks *callbacks, void *context,
                                        struct grpc_limits limits, struct grpc_channel **ret);
void grpc_channel_destroy(struct grpc_channel *channel); // Cancels the streams that are open.
DEFINE_AUTO(grpc_channel)

// Consumes all of `input`. `now` is in nanoseconds, on any steady clock. After an error, send the output and hang up.
struct sonde_error *grpc_channel_receive(struct grpc_channel *channel, struct bytes input, uint64_t now);

// Appends what may be sent now, until `out` has about `budget` bytes.
struct sonde_error *grpc_channel_take_output(struct grpc_channel *channel, size_t budget, struct buf *out);

// So many small frames wait to be taken that no more input should be given.
bool grpc_channel_is_congested(const struct grpc_channel *channel);

// About how much the client makes it hold: unfinished requests, unread responses, and their streams.
size_t grpc_channel_memory(const struct grpc_channel *channel);

// Cancels the open streams, and ends them with `err`. Those that have been ended keep their data, unless `discard`.
void grpc_channel_fail_all(struct grpc_channel *channel, const struct sonde_error *err, bool discard);

// Sends GOAWAY. The channel is done once its streams are.
void grpc_channel_go_away(struct grpc_channel *channel, const char *reason);
bool grpc_channel_is_done(const struct grpc_channel *channel);

// Queues a message. HTTP/2's flow control lets it out, so a stream sends only while it has room.
void grpc_stream_send(struct grpc_stream *stream, struct bytes message);
bool grpc_stream_has_room(const struct grpc_stream *stream);

// After these two the stream must not be used, and its owner is not called again. `err` stays the caller's.
void grpc_stream_end(struct grpc_stream *stream, const struct sonde_error *err);   // Behind what is queued. NULL is OK.
void grpc_stream_abort(struct grpc_stream *stream, const struct sonde_error *err); // Instead of what is queued.
