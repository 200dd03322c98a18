// Sums up the nested slices of threads, by name and by call path.
#pragma once

#include "client/analysis/selection.h"
#include "common/map.h"

enum call_metric {
    CALL_GROSS, // From entry to exit.
    CALL_SELF,  // Less the slices inside.
    CALL_NET,   // Gross, less the time off the CPU.
    CALL_METRICS,
};

// A series of lengths, and when they began.
struct series {
    int64_t count, total, min, max;
    int64_t first, last;
};

struct call_sum {
    string_id name;
    uint32_t caller;   // Of a path: the index of the one that it extends, plus 1.
    uint32_t function; // Of a path: the index of its name's sum.
    bool is_recursive; // Of a path: its name is also further out.
    int64_t unfinished;
    struct series calls[CALL_METRICS];
    int64_t totals[CALL_METRICS]; // Calls inside one of the same name add no gross or net time.
    struct series active;         // Of a name: the stretches in which it was the innermost.
};

VEC_TYPE(call_sums, struct call_sum)

struct call_times {
    struct call_sums functions, paths;
    struct map by_name, by_path;
};

// A slice counts, whole, if it starts in the selection. Async slices and instants do not.
struct sonde_error *call_times_add(struct call_times *times, const struct selection *selection);
void call_times_deinit(struct call_times *times);
