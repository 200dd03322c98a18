// The mappings in /proc/PID/smaps, or the one in smaps_rollup.
#pragma once

#include <limits.h>

#include "common/base.h"
#include "proto/memory.pb-c.h"

enum mapping_kind {
    MAPPING_HEAP,
    MAPPING_ANONYMOUS,
    MAPPING_STACK,
    MAPPING_CODE,
    MAPPING_GRAPHICS,
    MAPPING_SHARED_MEMORY,
    MAPPING_FILE,
    MAPPING_KERNEL,
    MAPPING_ROLLUP,
};

// `info` points at the strings behind it, so a mapping cannot be copied.
struct mapping {
    Pb__SmapsInfo info;
    enum mapping_kind kind;
    char start[20], end[20], permission[8], path[PATH_MAX];
};

// Takes the next mapping off the front of `smaps`.
bool mapping_next(struct bytes *smaps, struct mapping *mapping);

// Sums up all mappings by kind.
void smaps_summarize(struct bytes smaps, Pb__AppSummary *summary);
