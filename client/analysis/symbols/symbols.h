// Functions, files and lines for the addresses in stacks: from the debug files of --symbols, and from what
// `sonde symbolize` has stored in the trace.
#pragma once

#include "client/analysis/track/stacks.h"

#define RECORD_SYMBOLS "sonde-symbols"

// Any part may be 0. The function is still mangled.
struct source_line {
    string_id function, file;
    uint32_t line;
};

// The function at an address, and then each that is inlined there, outermost first.
struct source_lines {
    const struct source_line *lines;
    size_t count;
};

VEC_TYPE(line_vec, struct source_line)

// Empty if nothing is known. Valid until the next call.
struct source_lines symbols_lookup(struct trace *trace, const struct code_location *location);
