// Finds the separate traces that names on the command line stand for, for commands that judge or compare several.
#pragma once

#include "common/error.h"
#include "common/vec.h"

struct set_trace {
    char *name; // A path that trace_load() takes, and the trace's name in results.
    VEC(char *) paths;
};

struct trace_set {
    VEC(struct set_trace) traces;
};

void trace_set_deinit(struct trace_set *set);

// A file is a trace, and so is each file in a folder. The parts of a split recording or an AppleTrace run are one.
// A folder's other files are skipped, with a warning.
struct sonde_error *trace_set_add(struct trace_set *set, const char *path);
