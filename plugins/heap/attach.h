// Brings the heap library into a running process that was started without it; preload/redirect.c is the other side.
// The hub invites the process afterwards. Nothing is undone: the hooks only forward while no session wants them.
#pragma once

#include <sonde/plugin.h>

#include "common/error.h"

#define HEAP_LIBRARY "libsonde-heap.so"

struct sonde_error *heap_attach(const struct sonde_host *host, const struct sonde_target *target);

// For a process that has the library already: fails if an earlier attach could not redirect its allocator.
struct sonde_error *heap_check_attached(const struct sonde_target *target);
