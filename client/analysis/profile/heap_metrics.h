// The metrics of allocations and mappings.
#pragma once

#include "client/analysis/profile/profile.h"
#include "client/analysis/track/heap.h"

enum heap_metric {
    HEAP_LEAKED,
    HEAP_PEAK,
    HEAP_ALLOCATIONS,
    HEAP_ALLOCATED,
    HEAP_RELEASES,
    HEAP_TEMPORARY,
    HEAP_GROWTH,
    HEAP_METRIC_COUNT,
};

extern const struct metric heap_metrics[]; // In that order.

// Every metric of one stack on one thread.
struct heap_tally {
    row_id stack, itid;
    int64_t values[HEAP_METRIC_COUNT];
};

VEC_TYPE(heap_tallies, struct heap_tally)

// Measures the selected time and threads.
struct sonde_error *heap_measure(struct trace *trace, const struct selection *selection, enum heap_kind kind,
                                 struct heap_tallies *ret);
