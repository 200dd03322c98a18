// Judges a flight recorder's rules by the records of timing.proto. It reads them once they are encoded, so the plugins'
// loops are the same with triggers and without. Zero is a valid judge without rules.
#pragma once

#include "plugins/support/triggers.h"

struct timing_judge {
    struct triggers triggers;

    // Of the present generation. Only names that some rule is about are kept.
    VEC(struct judged_name) names;
    VEC(struct judged_thread) threads;
    struct map name_of_string, name_of_frame, thread_of_id;

    VEC(struct open_slice) open; // Those that a rule is about, oldest first.
    VEC(struct early_end) early; // Threads are read in turn, so a span's end may come before its beginning does.
    uint64_t forgotten_end;      // The latest one that found no room there.
    struct map last_marks;       // Of each process and series of frames.
    bool has_gap;                // The writer sets it: events are missing somewhere in the next record.
};

void timing_judge_deinit(struct timing_judge *judge);

static inline bool timing_judge_has_rules(const struct timing_judge *judge)
{
    return judge->triggers.all.count;
}

// For each TimingRecord, of definitions or of events, in order.
struct sonde_error *timing_judge_read(struct timing_judge *judge, struct bytes record);

// A new generation has begun.
void timing_judge_forget_ids(struct timing_judge *judge);

// Looks for what has not ended in time. Every event up to `now` must have been read.
void timing_judge_review(struct timing_judge *judge, uint64_t now);
