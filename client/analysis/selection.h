// The part of a trace that a report or an export is about: --process, --thread, --from and --to.
#pragma once

#include "client/analysis/trace.h"

// Zero means everything.
struct selection_options {
    const char *process, *thread; // A number, a whole name, or else a part of a name in any case.
    uint64_t from, to;            // Nanoseconds from the trace's start.
    bool has_to;
};

struct selection {
    const struct trace *trace;
    int64_t from, to;          // On the timeline, and within the trace. `to` is the first moment outside.
    bool whole_time;           // No time was given.
    bool *processes, *threads; // By ipid and itid. NULL if all are chosen.
};

// A name that matches nothing is an error, and so is a time outside the trace.
struct sonde_error *selection_init(struct selection *selection, const struct trace *trace,
                                   const struct selection_options *options);
void selection_deinit(struct selection *selection);

bool selection_has_process(const struct selection *selection, int64_t ipid);
bool selection_has_thread(const struct selection *selection, int64_t itid);

// Whether something that lasts `dur` from `ts` reaches into the time range. NO_VALUE lasts for ever.
static inline bool selection_overlaps(const struct selection *selection, int64_t ts, int64_t dur)
{
    return selection->whole_time ||
           (ts < selection->to && (dur == NO_VALUE || ts >= selection->from || ts + dur > selection->from));
}

// The same for a row. Rows of a table without a time always do.
struct timed_table {
    const struct table *table;
    int start, duration;
};

struct timed_table timed_table_of(const struct table *table);
bool selection_has_row(const struct selection *selection, struct timed_table timed, row_id row);
