// Samples with stacks, from the perf plugin and from perf.data alike: the perf_* tables and their health.
#pragma once

#include "client/analysis/track/stacks.h"
#include "common/stack/unwind.h"

enum {
    SAMPLES_STACK = 1,
    SAMPLES_WEIGHT = 4,
    SAMPLES_EVENT,
    SAMPLES_TS,
    SAMPLES_ITID = 9,
};

enum {
    STACK_END_COUNT = STACK_END_BAD_FRAME + 1
};

struct sample_event {
    string_id name;
    bool nanoseconds; // Its weights are time.
    bool off_cpu;     // A sample is a wait that ends at its time and lasts for its weight.
    bool imported;    // From a perf.data.

    // Set by the tracker.
    row_id report_row; // The `event_type_id` of its samples.
    uint64_t count;
    int64_t total;
};

struct sample {
    int64_t ts;
    uint64_t raw_time; // As the file has it.
    int64_t weight;
    int64_t cpu; // May be NO_VALUE.
    row_id event, itid, stack;
    enum stack_end end;
};

struct callchain_row {
    row_id stack, node;
};

struct samples {
    struct trace *trace;
    struct table sample_table, event_table, callchains, files, threads, reports;
    VEC(struct sample_event) events; // The rows of event_table.

    VEC(struct callchain_row) callchain_rows;
    VEC(uint64_t) on_cpu; // By stack: how many samples ran there, plus one once it has its rows in `callchains`.
    struct map thread_rows;
    uint64_t ends[2][STACK_END_COUNT]; // Of our own samples, and of imported ones.
    string_id end_names[STACK_END_COUNT], state_names[2];
};

struct samples *samples_of(const struct trace *trace);

// Finds or adds an event by its name. NO_ROW without memory.
row_id samples_event(struct trace *trace, const struct sample_event *event);

// Call it in time order.
void samples_add(struct samples *samples, const struct sample *sample);

// Takes over the events and callchains of `from`, whose stacks have become `stacks`, but not its samples. `event_ids`
// gets what each `event_type_id` has become. False without memory.
bool samples_adopt(struct trace *trace, const struct trace *from, const row_id *stacks, struct map *event_ids);

// A row of perf_report, such as the "cmdline" that recorded a file.
void samples_describe(struct trace *trace, const char *type, string_id value);

// The parent for the outermost frame of a stack that ended so: a mark if frames are missing, and otherwise NO_ROW.
row_id samples_stack_root(struct trace *trace, enum stack_end end);

// Says in the trace's health which stacks are cut and which code has no names.
void samples_check_health(const struct samples *samples);
