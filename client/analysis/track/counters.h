// The measure tables: named values over time. A sample lasts until its counter's next one. Call in time order.
#pragma once

#include "client/analysis/trace.h"
#include "common/map.h"

// What a counter belongs to. That picks its tables.
enum counter_scope {
    COUNTER_CPU,     // The owner is a CPU's number.
    COUNTER_PROCESS, // An ipid.
    COUNTER_THREAD,  // An itid.
    COUNTER_MEMORY,  // The system's memory; the owner is 0.
    COUNTER_SYSTEM,  // Anything else about the whole device; the owner is 0.
    COUNTER_SCOPES,
};

enum {
    MEASURE_TS = 1,
    MEASURE_DUR,
    MEASURE_VALUE,
    MEASURE_REAL,
    MEASURE_FILTER_ID,
};

struct counter {
    enum counter_scope scope;
    uint32_t owner;
    string_id name;
    row_id last_sample;
};

struct counters {
    VEC(struct counter) all; // By filter id.
    struct map ids;
    string_id type;
    struct table measure, process_measure, thread_measure, sys_mem_measure;
    struct table filter, cpu_filter, process_filter, thread_filter, sys_filter;
};

// Finds or adds a counter, and gives its filter id.
row_id counters_find(struct trace *trace, enum counter_scope scope, uint32_t owner, string_id name);

void counters_add(struct trace *trace, row_id counter, int64_t ts, int64_t value);
void counters_add_real(struct trace *trace, row_id counter, int64_t ts, double value);

// Both steps in one, with a literal name.
void counters_put(struct trace *trace, enum counter_scope scope, uint32_t owner, const char *name, int64_t ts,
                  int64_t value);
void counters_put_real(struct trace *trace, enum counter_scope scope, uint32_t owner, const char *name, int64_t ts,
                       double value);
