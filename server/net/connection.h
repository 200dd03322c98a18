// A client's connection: who it is, whether it gets in, and when it is thrown out. A protocol speaks with it.
#pragma once

#include <sys/queue.h>

#include "proto/address.h"
#include "proto/link.h"
#include "server/net/trust.h"
#include "server/policy.h"

struct connection;
struct server;

enum {
    CONNECTION_MAX_CALLS = 256 // Open at once.
};

// Frames or gRPC. None of these destroys the connection: the link does, once it has closed.
struct protocol {
    struct sonde_error *(*open)(struct connection *connection); // Optional. If it fails, `refuse` follows.
    size_t (*receive)(struct connection *connection, struct bytes input);
    // The link's backlog has been sent, or the server has begun to shut down.
    void (*wake)(struct connection *connection);
    size_t (*memory)(const struct connection *connection); // Optional. What it holds besides the link's buffers.
    // Cancels the calls, tells the client why, and hangs up.
    void (*refuse)(struct connection *connection, const struct sonde_error *err);
    void (*finish)(struct connection *connection); // Hangs up once what is queued has been sent. May be repeated.
    void (*close)(struct connection *connection);  // Cancels the calls.
};

struct connection {
    TAILQ_ENTRY(connection) link_in_all;
    struct server *server;
    struct link *link;
    const struct protocol *protocol; // With TLS, frames until ALPN says otherwise.
    struct address_text peer;
    struct event *handshake_timer, *audit;
    struct grant grant;
    bool admitted; // It counts against the limit, and may make calls.
    uint64_t link_token;

    // For frames.c.
    LIST_HEAD(, frame_call) calls;
    size_t call_count;
    bool zstd;

    struct grpc_door *grpc; // For grpc/door.c.
};

struct connections {
    TAILQ_HEAD(, connection) all; // Oldest first.
};

// These two take `fd` over.
struct sonde_error *connection_accept(struct server *server, int fd, const struct socket_address *peer);
struct sonde_error *connection_accept_plain_grpc(struct server *server, int fd, const struct socket_address *peer);

struct sonde_error *connection_serve_stdio(struct server *server);

// Cancels its calls and closes it at once.
void connection_destroy(struct connection *connection);
DEFINE_AUTO(connection)

// Cancels its calls, tells it why, and hangs up. Consumes `err`.
void connection_refuse(struct connection *connection, struct sonde_error *err);

// The first half of that, for a protocol that hangs up by itself: logs why, and frees the client's place.
void connection_expel(struct connection *connection, const struct sonde_error *err);

// For a protocol that has queued output. If a guest now holds too much, the loop closes some of its connections.
void connection_note_growth(struct connection *connection);

// The method Hello, which is about the connection. `zstd` is NULL for a protocol that cannot compress.
struct sonde_error *connection_hello(struct connection *connection, struct bytes body, bool *zstd, struct buf *out);

void connections_wake(struct connections *connections);

// Hangs up on all, once what is queued for them has been sent.
void connections_finish(struct connections *connections);
void connections_drop_all(struct connections *connections);
void connections_drop_revoked(struct connections *connections, const struct trust *trust);
