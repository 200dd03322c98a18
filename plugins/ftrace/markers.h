// Getting at what programs write to the top-level trace_marker, which an instance does not see by itself.
#pragma once

#include <sonde/plugin.h>

#include "plugins/ftrace/drain.h"

enum marker_way {
    MARKERS_UNREACHABLE,
    MARKERS_COPIED,    // The kernel copies them into our instance: Linux 6.17 and later.
    MARKERS_TOP_LEVEL, // We take them out of the top-level buffer.
};

// With a note if there is none.
enum marker_way markers_find_way(const struct sonde_host *host, int top_fd);

// The top-level switches that must be on for it; see instance.h.
unsigned markers_switches(enum marker_way way);

// Opens the drain's `top` and `spool` if that is the way.
struct sonde_error *markers_start(enum marker_way way, int top_fd, struct drain *drain);
