// What sonded was told by its flags and its config file.
#pragma once

#include "common/error.h"
#include "common/vec.h"
#include "proto/sonded.pb-c.h"

struct settings {
    Pb__ServerConfig *file; // Empty without --config. Strings below point into it or into argv.
    VEC(const char *) listen;
    const char *socket, *certs, *state, *plugin_dir, *launch_user; // NULL if not given.
    const char *root;                                              // "" without --fixture-root.
    const char *new_key;                                           // Of --make-key, or NULL.
    bool stdio, no_relay;
    int plain_grpc_port; // -1 if it is off.

    uint32_t max_connections, max_sessions;
    uint64_t max_buffer_memory, state_quota;
    uint64_t handshake_timeout, start_timeout, stop_timeout;
};

// Prints the help or the version and exits, if that is what is asked for.
struct sonde_error *settings_load(int argc, char **argv, struct settings *settings);
void settings_deinit(struct settings *settings);
