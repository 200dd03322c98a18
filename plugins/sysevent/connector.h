// The kernel's process connector, which tells of every fork, exec and exit.
#pragma once

#include "plugins/sysevent/broadcast.h"
#include "plugins/sysevent/processes.h"

struct connector {
    struct broadcast socket;
    int64_t clock_offset; // Of our time namespace.
};

struct sonde_error *connector_open(struct connector *connector, const struct sonde_host *host);
void connector_deinit(struct connector *connector);

// Handles one message. False if there is none now.
bool connector_read(const struct connector *connector, struct processes *processes);
