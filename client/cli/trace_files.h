// For the commands that read traces.
#pragma once

#include "client/analysis/trace.h"

// The paragraph of their help that says what FILE may be.
#define TRACE_FILES_HELP                                                                                               \
    "FILE is an .htrace, ftrace text, trace-event JSON or .appletrace, also in gzip, zlib, zip or zstd; '-' for\n"     \
    "stdin; a folder of parts; or the name that a split recording was given. Several files make one trace.\n"

// Imports them, and shows on stderr how far a long import is.
struct sonde_error *trace_files_load(char **paths, int count, struct trace **ret);

// Repeats the health's warnings on stderr, for commands whose output has no place for them.
struct sonde_error *trace_files_warn(struct trace *trace);
