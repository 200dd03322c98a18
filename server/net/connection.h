// A client's connection: who it is, whether it gets in, and when it is thrown out. frames.c speaks with it.
#pragma once

#include <sys/queue.h>

#include "proto/address.h"
#include "proto/link.h"
#include "server/net/trust.h"
#include "server/policy.h"

struct server;

struct connection {
    TAILQ_ENTRY(connection) link_in_all;
    struct server *server;
    struct link *link;
    struct address_text peer;
    struct event *handshake_timer;
    struct grant grant;
    bool admitted; // It counts against the limit, and may make calls.

    // For frames.c.
    LIST_HEAD(, frame_call) calls;
    size_t call_count;
    uint64_t link_token;
    bool zstd;
};

struct connections {
    TAILQ_HEAD(, connection) all; // Oldest first.
};

// Takes `fd` over.
struct sonde_error *connection_accept(struct server *server, int fd, const struct socket_address *peer);
struct sonde_error *connection_serve_stdio(struct server *server);

// Cancels its calls and closes it at once.
void connection_destroy(struct connection *connection);
DEFINE_AUTO(connection)

// Cancels its calls, tells it why, and hangs up. Consumes `err`.
void connection_refuse(struct connection *connection, struct sonde_error *err);

// Hangs up on all, once what is queued for them has been sent.
void connections_finish(struct connections *connections);
void connections_drop_all(struct connections *connections);
void connections_drop_revoked(struct connections *connections, const struct trust *trust);
