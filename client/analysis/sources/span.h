// The time between two readings of a polled plugin.
#pragma once

#include "client/analysis/module.h"

struct span {
    int64_t ts, dur; // `dur` is 0 if there was no reading before.
};

static inline struct span span_of(const struct trace *trace, const struct delivery *delivery, uint64_t from,
                                  uint64_t to)
{
    int64_t start = trace_time(trace, CLOCK_BOOTTIME, from), end = trace_time(trace, CLOCK_BOOTTIME, to);
    return from && start < end ? (struct span){ start, end - start } : (struct span){ delivery->ts, 0 };
}

static inline double span_seconds(struct span span)
{
    return (double)span.dur / (double)NS_PER_S;
}
