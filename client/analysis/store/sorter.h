// Holds events that arrive in any order, and hands them to their sinks in time order. Zero is a valid empty sorter.
//
// Events are appended to blocks as they come. Each stretch that is already in order is a run, and draining merges the
// runs: a CPU's batch costs one heap entry, and a block is freed as soon as its events are out.
#pragma once

#include "common/vec.h"

struct sorter_sink {
    void (*handle)(void *context, int64_t ts, struct bytes event); // `event` is 8-byte aligned. Must not push.
    void *context;
    int64_t (*rank)(const void *event); // Optional: at equal times the lower goes first. Then arrival decides.
    uint32_t number;                    // The sorter's.
};

struct sorter_run {
    int64_t ts; // Of `next`.
    uint64_t arrival;
    const struct sorter_entry *next, *end;
    struct sorter_block *block;
};

struct sorter {
    VEC(struct sorter_sink *) sinks;
    VEC(struct sorter_run) runs; // A heap of `merging` runs, then those that came since the last drain.
    size_t merging;
    struct sorter_block *block;
    const struct sorter_entry *last; // The end of the last run, if that may grow.
    uint64_t arrivals;
    int64_t first_ts, last_ts; // The span of the events handed over, once `handled` is not 0.
    uint64_t handled;
    uint64_t late; // Those that came after a younger one had been handed over.
    bool failed;
};

void sorter_deinit(struct sorter *sorter);

// Copies the event, which may be given in two parts. `sink` must stay where it is.
void sorter_push_parts(struct sorter *sorter, struct sorter_sink *sink, int64_t ts, struct bytes head,
                       struct bytes tail);

static inline void sorter_push(struct sorter *sorter, struct sorter_sink *sink, int64_t ts, const void *event,
                               size_t size)
{
    sorter_push_parts(sorter, sink, ts, (struct bytes){ event, size }, (struct bytes){ 0 });
}

// sorter_undo() forgets what was pushed since sorter_mark(), as for a record that turns out damaged. No drain between.
size_t sorter_mark(struct sorter *sorter);
void sorter_undo(struct sorter *sorter, size_t mark);

// Hands over every event that is older than `limit`.
void sorter_drain(struct sorter *sorter, int64_t limit);
