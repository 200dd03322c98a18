// The server: one event loop, and everything that lives on it.
#pragma once

#include "proto/frame.h"
#include "server/lease/leases.h"
#include "server/net/connection.h"
#include "server/net/listener.h"
#include "server/net/trust.h"
#include "server/session/sessions.h"

struct server {
    const struct settings *settings;
    struct event_base *base;
    struct policy *policy;
    struct registry registry;
    Pb__DeviceDescription *device;
    struct trust *trust; // NULL without TCP.
    char *state_dir;
    struct leases *leases;
    struct store *store;
    struct worker *worker;
    struct job recovery;
    VEC(struct listener *) listeners;
    struct connections connections;
    struct sessions sessions;
    struct frame_codec codec;
    uint64_t instance;
    uint32_t last_response_id;
    unsigned probes; // ProbeDevice calls that are under way.

    VEC(struct event *) signals;
    struct event *departure; // Activated when a session or a connection is gone.
    struct event *last_call; // Ends a shutdown that takes too long.
    bool shutting_down;
};

// Sets everything up and listens. `settings` must outlive the server.
struct sonde_error *server_create(const struct settings *settings, struct server **ret);
void server_destroy(struct server *server);
DEFINE_AUTO(server)

// Serves until SIGTERM or SIGINT, or with --stdio until that client has left; then drains the sessions.
void server_run(struct server *server);
