// How far a trace can be trusted: its sources and their loss, what was damaged or skipped, and where it came from.
#pragma once

#include "client/analysis/trace.h"
#include "common/map.h"

enum source_state {
    SOURCE_UNTRACKED, // Its file's format does not say when a source ends.
    SOURCE_RUNNING,
    SOURCE_ENDED,
    SOURCE_CONTINUED, // In the next part of a split recording.
    SOURCE_CUT,
};

// A plugin, or a file format that has no plugins.
struct source {
    string_id name;
    enum source_state state;
    bool decoded; // Otherwise its records are skipped.
    bool counted; // Its records carry running totals, so decoders need not count events or loss.
    bool failed;
    uint64_t records, bytes, damaged;
    uint64_t events, lost, lost_at_source;
    uint64_t total;    // The running total so far.
    int64_t heard;     // When it last delivered, or started. NO_VALUE before.
    int64_t watermark; // NO_VALUE before the first.
};

// Where in the input the importer is.
struct place {
    string_id file;   // 0 in a live stream.
    const char *unit; // "byte" or "line"
    uint64_t position;
};

enum tally_type {
    TALLY_RECEIVED,
    TALLY_DATA_LOST,
    TALLY_NOT_MATCH,
    TALLY_NOT_SUPPORTED,
    TALLY_INVALID_DATA,
};

struct health {
    struct place place;
    VEC(struct source *) sources; // In the order of source_table.
    struct map source_rows, tally_rows, problem_rows;
    VEC(uint64_t) tallies;
    uint64_t damage_count;
    bool has_session; // The trace is one of ours.
    struct table source_table, loss, problem, stat, meta;
};

// Finds or adds it. The address does not change. NULL without memory.
struct source *health_source(struct trace *trace, struct bytes name);

// No source that is running can still bring an older event than this. NO_VALUE if there is no such promise.
int64_t health_lowest_watermark(const struct trace *trace);

// Counts and places lost events. `cpu`, the times and `events` may each be NO_VALUE.
void health_loss(struct trace *trace, struct source *source, int64_t from, int64_t to, int64_t cpu, int64_t events,
                 const char *reason);

// By `ts` the source had produced `total` events; those beyond its running total were lost.
void health_reach_total(struct trace *trace, struct source *source, uint64_t total, int64_t ts);

// A line of the health that opens every report. `kind` is a word or two, such as "cut". A repeated line is kept once.
void health_warn(struct trace *trace, const char *kind, const char *format, ...) PRINTF_LIKE(3);
void health_note(struct trace *trace, const char *kind, const char *format, ...) PRINTF_LIKE(3);

// Reports input that had to be skipped, with where it was. The first hundred are listed, and the rest counted.
void health_damage_at(struct trace *trace, struct place place, const char *format, ...) PRINTF_LIKE(3);
#define health_damage(trace, ...) health_damage_at(trace, (trace)->health->place, __VA_ARGS__)

// Finds or adds a row of `stat`. Keep the result where events are many.
row_id health_tally(struct trace *trace, string_id source, string_id event, enum tally_type type);

static inline void health_count(struct trace *trace, row_id tally, uint64_t count)
{
    if (tally < trace->health->tallies.count)
        trace->health->tallies.items[tally] += count;
}

// Both in one, for rare events.
void health_count_one(struct trace *trace, const char *source, const char *event, enum tally_type type);

// A fact for `sonde info` and the table `meta`. It replaces an earlier one of that name; an empty one is left out.
void health_describe(struct trace *trace, const char *name, const char *format, ...) PRINTF_LIKE(3);
