// Finds a module's debug file under the paths of --symbols. A file is used only if it is provably of the same build.
#pragma once

#include "client/analysis/track/stacks.h"

struct debug_candidate {
    char *path;
    struct buf build_id; // In hex.
    enum {
        HAS_NO_SYMBOLS,
        HAS_SYMTAB,
        HAS_DWARF,
    } contents;
    bool has_code;
};

// Starts as zero. The folders are read once, on first use.
struct debug_search {
    VEC(struct debug_candidate) candidates;
    bool indexed;
};

void debug_search_deinit(struct debug_search *search);

// Fills `candidates`, unless that has been done.
void debug_search_index(struct debug_search *search, struct trace *trace);

// The path of the file that has the most to say, or NULL.
const char *debug_search_find(struct debug_search *search, struct trace *trace, const struct code_module *module);

// The same for a file that can stand in for the module itself: one of that build id that has its code.
const char *debug_search_find_code(struct debug_search *search, struct trace *trace, const char *build_id);
