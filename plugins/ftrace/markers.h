// Getting at what programs write to the top-level trace_marker, which an instance does not see by itself.
#pragma once

#include <sonde/plugin.h>

#include "plugins/ftrace/kernel_ring.h"

enum marker_way {
    MARKERS_UNREACHABLE,
    MARKERS_COPIED,    // The kernel copies them into our instance: Linux 6.17 and later.
    MARKERS_TOP_LEVEL, // We take them out of the top-level buffer.
};

struct markers {
    enum marker_way way;
    int claim_fd; // Reading that buffer empties it, so one session at a time holds a lock on it. Otherwise -1.
};

bool markers_can_be_copied(int top_fd);

// Chooses the way, with a note if there is none. Gives the top-level switches that it needs; see instance.h.
unsigned markers_init(struct markers *markers, const struct sonde_host *host, int top_fd);
void markers_deinit(struct markers *markers);

// Opens `top` if that is the way.
struct sonde_error *markers_start(const struct markers *markers, const struct sonde_host *host, int top_fd,
                                  int instance_fd, struct kernel_ring *top);
