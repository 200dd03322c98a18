// Imports files into a new trace.
#pragma once

#include "client/analysis/trace.h"

// Called often while a file is read. `total` is 0 where it is not known.
typedef void load_progress(void *context, uint64_t done, uint64_t total);

// Each path is a file, "-" for stdin, or a set: a folder, the name that a split recording was given, or the first file
// of an AppleTrace run. `progress` may be NULL. The trace is finished.
struct sonde_error *trace_load(const char *const *paths, size_t count, const struct import_options *options,
                               load_progress *progress, void *context, struct trace **ret);

// Whether a file begins like a trace. True if it cannot be read, so that trace_load() says why.
bool trace_is_recognised(const char *path);
