// Brings libsonde-heap.so into a running process that was started without it; preload/hooks.h is the other side.
// The plugin calls these on its own thread, and its hub invites the process afterwards.
#pragma once

#include <sonde/plugin.h>

#include "common/error.h"

struct heap_attachment;

// Loads `library` unless it is there, and redirects the allocator's symbols. `has_library` says that it is there:
// preloaded, which needs nothing and may give NULL, or left by an earlier session. No other session has the process.
struct sonde_error *heap_attach(const struct sonde_host *host, const struct sonde_target *target, const char *library,
                                bool has_library, struct heap_attachment **ret);

// Undoes the redirection, if the process still runs, and frees the attachment. Accepts NULL.
void heap_detach(struct heap_attachment *attachment);
