// All the sessions of a server, and the limits that they share.
#pragma once

#include "server/session/session.h"
#include "server/store/history.h"

struct sessions {
    struct event_base *base;
    const struct settings *settings;
    const struct policy *policy;
    const struct registry *registry;
    const Pb__DeviceDescription *device;
    struct store *store;
    struct worker *historian; // NULL if this server keeps no history.
    struct rlimit open_files; // As the server found it, for commands.
    struct event *removed;    // Activated when a session has been freed.

    LIST_HEAD(, session) all;
    uint32_t last_id;
    struct pool pool;
};

// Another client's session is refused as such.
struct sonde_error *sessions_find(const struct sessions *sessions, const struct grant *caller, uint32_t id,
                                  struct session **ret);

// The session that this client has created with this token, or NULL.
struct session *sessions_find_by_token(const struct sessions *sessions, const struct grant *caller, uint64_t token);

// Whether one more session with rings of that size is within the limits, beside the others' rings and definitions.
struct sonde_error *sessions_check_room(const struct sessions *sessions, const struct grant *caller,
                                        uint64_t buffer_bytes);
