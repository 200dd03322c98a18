// A trace as tables, and the one importer that fills them, from files (input/load.h) and from live streams.
//
// Live: give each record to trace_add_record(), call trace_publish() whenever the reader wants news, and read each
// table as store/table.h says. Nothing here locks: use a trace from one thread at a time.
#pragma once

#include "client/analysis/store/sorter.h"
#include "client/analysis/store/table.h"
#include "common/clock.h"
#include "common/error.h"

// Times and durations stay within this, so that a sum or difference of two never overflows.
#define TIME_LIMIT (INT64_MAX / 2)

// Where names may come from besides the trace. The trace owns none of it.
struct import_options {
    VEC(const char *) symbol_paths; // Folders of debug files, or single ones.
    const char *sysroot;            // The files of the machine that recorded a perf.data. May be NULL.
};

struct trace {
    struct import_options options; // Set them before the first record.
    struct strings strings;
    struct sorter sorter;
    struct table *tables; // A list.

    // The trackers that every source shares. See track/.
    struct args *args;
    struct counters *counters;
    struct health *health;
    struct slices *slices;
    struct stacks *stacks;
    struct tasks *tasks;

    struct clock_snapshot clocks; // The first one seen; zero until then.
    int64_t start, end;           // NO_VALUE while the trace is empty.
    int64_t published;            // Every event older than this is in the tables.
    uint64_t revision;            // Changes when the tables may have.
    bool failed;                  // Set it when memory runs out. The next publish reports it.

    // Only in the merged trace of a run. See run/merge.h.
    struct survey *survey;
    const char *more_views;

    void **states; // Of each module.
    struct table range, dictionary;
};

struct sonde_error *trace_create(struct trace **ret);
void trace_destroy(struct trace *trace);
DEFINE_AUTO(trace)

// Takes one encoded ProfilerPluginData. What is wrong with it goes into the tables, so this cannot fail.
void trace_add_record(struct trace *trace, struct bytes encoded);

// Moves the events behind the lowest watermark into the tables.
struct sonde_error *trace_publish(struct trace *trace);

// No more input: moves all events into the tables, and notes sources that never ended.
struct sonde_error *trace_finish(struct trace *trace);

// Frees old rows of all tables that have a time. Threads, counters' names, strings and arguments stay.
void trace_drop_before(struct trace *trace, int64_t ts);

// NULL if there is none.
struct table *trace_table(const struct trace *trace, const char *name);

// For modules.

// `table` is a zeroed part of the module's state. The trace frees its contents.
void trace_add_table(struct trace *trace, struct table *table, const struct table_spec *spec);

// Only the first snapshot with a boottime counts.
void trace_set_clocks(struct trace *trace, const struct clock_snapshot *clocks);

// A time on `clock` as a time on the timeline. Unchanged if the trace has no snapshot of that clock.
int64_t trace_time(const struct trace *trace, clockid_t clock, uint64_t ns);

// Widens the trace's span. Events that go through the sorter do so by themselves.
void trace_cover(struct trace *trace, int64_t ts);

static inline string_id trace_intern(struct trace *trace, struct bytes text)
{
    return strings_intern(&trace->strings, text);
}

// NULL and "" give 0.
static inline string_id trace_intern_string(struct trace *trace, const char *string)
{
    return string && *string ? trace_intern(trace, bytes_of_string(string)) : 0;
}

string_id trace_intern_format(struct trace *trace, const char *format, ...) PRINTF_LIKE(2);

// The item at `index` of a vector that grows with zeroed items to have it. NULL for NO_ROW, and without memory.
#define TRACE_SLOT(trace, vec, index)                                                                                  \
    ({                                                                                                                 \
        size_t index_ = (index);                                                                                       \
        while (UNLIKELY(index_ >= (vec)->count) && index_ != NO_ROW && !(trace)->failed)                               \
            (trace)->failed = !vec_add(vec);                                                                           \
        index_ < (vec)->count ? &(vec)->items[index_] : NULL;                                                          \
    })
