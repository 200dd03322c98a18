// Writes what the debug files said into a trace's file, so that it needs them no longer.
#pragma once

#include "client/analysis/trace.h"

struct stored_symbols {
    size_t addresses, modules;
};

// `trace` is the import of the .htrace `path`. `output` may be the same; it is replaced in one step, or not at all.
struct sonde_error *symbols_store(const struct trace *trace, const char *path, const char *output,
                                  struct stored_symbols *ret);
