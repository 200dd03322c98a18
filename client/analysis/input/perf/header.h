// What a perf.data says about itself: its events, its machine and its files. In a pipe these arrive as records.
#pragma once

#include <linux/perf_event.h>

#include "client/analysis/input/perf/heap_probes.h"
#include "client/analysis/input/perf/hiperf.h"

enum {
    FEATURE_TRACING_DATA = 1,
    FEATURE_FIRST_HIPERF = 192 // These never come through a pipe.
};

struct perf_event {
    struct perf_event_attr attr;
    string_id name;
    row_id row; // In the trace; NO_ROW until it is added.
};

// Starts as zero, but for `trace`.
struct perf_header {
    struct trace *trace;
    VEC(struct perf_event) events;
    struct map event_of_id;
    struct map build_ids; // By path. Both are string_ids.
    string_id hostname, release;
    enum stack_arch arch;
    bool is_directory; // Its samples are in other files.
    struct hiperf_tables hiperf;
    struct probe_formats probes;
};

void perf_header_deinit(struct perf_header *header);

// These give false for damage.
bool perf_header_add_event(struct perf_header *header, struct cursor attr, struct cursor ids);
bool perf_header_add_feature(struct perf_header *header, uint64_t feature, struct cursor data);
bool perf_header_add_build_id(struct perf_header *header, uint16_t misc, struct cursor body);
bool perf_header_update_event(struct perf_header *header, struct cursor body);

// The event that a record of the kernel's belongs to, or NULL.
struct perf_event *perf_header_event_of(const struct perf_header *header, uint32_t type, struct cursor body);

// Adds the events that are not in the trace yet.
void perf_header_publish_events(struct perf_header *header);
