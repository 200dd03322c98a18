// Allocations from probes on the allocator's functions, whose arguments are named as Qt Creator names them.
#pragma once

#include "client/analysis/input/perf/fields.h"
#include "client/analysis/trace.h"
#include "common/map.h"

enum probe_field {
    PROBE_AMOUNT,   // At an entry: the size,
    PROBE_BLOCKS,   // calloc()'s count,
    PROBE_RELEASED, // and the block that free() or realloc() is given.
    PROBE_OBTAINED, // At a return: the result,
    PROBE_MOVED,    // or that of realloc().
    PROBE_FIELDS,
};

struct probe_format {
    struct {
        uint16_t offset, size; // The size is 0 for a field that it lacks.
    } fields[PROBE_FIELDS];
};

// Starts as zero.
struct probe_formats {
    VEC(struct probe_format) all;
    struct map of_tracepoint;
};

// Takes perf's tracing data, and keeps the formats that have such fields. False without memory.
bool probe_formats_read(struct probe_formats *formats, struct bytes tracing_data);
void probe_formats_deinit(struct probe_formats *formats);

struct probe_hit {
    uint32_t present; // A bit for each field; 0 for any other sample.
    uint64_t values[PROBE_FIELDS];
};

struct probe_hit probe_formats_decode(const struct probe_formats *formats, uint64_t tracepoint, struct cursor raw);

// Call it in time order.
void heap_probes_add(struct trace *trace, const struct probe_hit *hit, int64_t ts, row_id itid, row_id stack);
