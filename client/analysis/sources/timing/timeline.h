// Turns the events of timing.proto, in time order, into slices, counters, frames and the table watch_hit.
#pragma once

#include "client/analysis/module.h"
#include "client/analysis/sources/stack_ids.h"

// The slices' `cat`. A section's own category is in `custom_category`.
#define CATEGORY_CALL "call"
#define CATEGORY_PROBE "probe"
#define CATEGORY_SECTION "section"
#define CATEGORY_INSTANT "instant"
#define CATEGORY_FRAME "frame"

// These go on from TimingBatch.Type.
enum {
    TIMING_BEGIN = 16,
    TIMING_END,
    TIMING_GAP,
};

// Only as much of it is kept as its type needs: calls and ends, which come by the million, stop before `detail`.
struct timing_event {
    uint32_t thread : 27; // Its number in the source's ids.
    uint32_t type : 5;
    string_id name;
    uint32_t detail; // A category or, in a write, the writer's frame.
    uint32_t reading;
    int64_t value;
};

struct timing_track {
    VEC(row_id) open;
    row_id latest; // Arguments go to this slice.
};

// One plugin's part of the timeline.
struct timing_source {
    struct timeline *timeline;
    struct sorter_sink sink; // Takes struct timing_event.
    string_id category;
    struct stack_ids ids;
    VEC(struct timing_track) tracks; // By itid.
};

struct timeline {
    struct trace *trace;
    string_id instant, frame;
    struct table watch_hits;
    struct map last_hits; // From an ipid and a name to a row.
};

void timeline_init(struct timeline *timeline, struct trace *trace);
void timeline_deinit(struct timeline *timeline);

void timing_source_init(struct timing_source *source, struct timeline *timeline, const char *category);
void timing_source_deinit(struct timing_source *source);
