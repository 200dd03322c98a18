// A profile is one metric over a selection, as weighted stacks. Every report, export and flame graph of stacks is made
// from one, whatever was measured. A new metric is a row of a family in profile.c.
#pragma once

#include "client/analysis/report/report.h"
#include "client/analysis/track/stacks.h"
#include "common/units.h"

enum metric_unit {
    UNIT_COUNT,
    UNIT_BYTES,
    UNIT_NANOSECONDS,
};

static inline const char *metric_unit_name(enum metric_unit unit)
{
    return unit == UNIT_COUNT ? "count" : unit == UNIT_BYTES ? "bytes" : "ns";
}

// The rows of an export_kind's options that profile_init() reads.
// clang-format off
#define MEMORY_OPTION { "memory", "KIND", "for a heap metric: malloc (default) or mmap" }
#define PROFILE_OPTIONS                                                                                                \
    { "metric", "METRIC", "what to weigh stacks by, as in 'sonde report'; the default is the first that there is" },   \
    { "event", "EVENT", "which of several sampled events" },                                                           \
    MEMORY_OPTION
// clang-format on

struct profile;

struct metric {
    const char *name; // For --metric. NULL ends a family.
    enum metric_unit unit;
    const char *what; // "CPU samples": for titles, and for saying that the trace holds none.
    const char *flag; // Of `sonde record`, which records it.
    bool (*is_recorded)(const struct trace *trace);

    // Calls profile_add() for what lies in the selection's time. It may change the profile's `unit` and `what`.
    struct sonde_error *(*collect)(struct profile *profile);
    int variant; // For a `collect` that serves several rows.
};

struct profile_entry {
    row_id stack, itid;
    int64_t weight; // Below zero only for a metric that is a change.
};

struct profile {
    struct trace *trace;
    const struct selection *selection;
    const struct request *request;
    const struct metric *metric;
    enum metric_unit unit;
    const char *what;
    VEC(struct profile_entry) entries; // One for each pair of a stack and a thread.
    int64_t total;

    struct map entry_of;
    bool failed;
};

// Every metric in turn, and then NULL.
const struct metric *profile_metric_at(size_t index);

// Collects the request's --metric, or else the first that the trace holds. `family` may be NULL for all metrics.
struct sonde_error *profile_init(struct profile *profile, struct trace *trace, const struct selection *selection,
                                 const struct request *request, const struct metric *family);
void profile_deinit(struct profile *profile);

// Leaves out threads that are not selected. `stack` may be NO_ROW.
void profile_add(struct profile *profile, row_id stack, row_id itid, int64_t weight);

// Weights come from files, so their sums must not overflow.
static inline void weight_add(int64_t *sum, int64_t weight)
{
    if (UNLIKELY(__builtin_add_overflow(*sum, weight, sum) || *sum == INT64_MIN))
        *sum = weight < 0 ? -INT64_MAX : INT64_MAX;
}

double profile_percent(const struct profile *profile, int64_t weight);
struct units_text profile_format(const struct profile *profile, int64_t weight);
