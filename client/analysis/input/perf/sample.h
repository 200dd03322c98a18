// The layout of the kernel's PERF_RECORD_SAMPLE, as far as we use it.
#pragma once

#include <linux/perf_event.h>

#include "client/analysis/input/perf/fields.h"

// What the event did not ask for is zero or empty.
struct perf_sample {
    uint64_t ip, time, period;
    uint32_t pid, tid, cpu;
    struct cursor counters; // With PERF_SAMPLE_READ: for each member of the group, its value first and its id later.
    size_t counter_size, counter_id_offset;
    struct cursor chain;
    struct cursor raw;
    struct cursor branches;
    uint64_t abi;
    struct cursor registers, stack;
    struct cursor rest;
};

// False for damage.
bool perf_sample_parse(const struct perf_event_attr *attr, struct cursor body, struct perf_sample *ret);

// The time of any record of the kernel's; 0 if it has none.
uint64_t perf_record_time(const struct perf_event_attr *attr, uint32_t type, struct cursor body);
