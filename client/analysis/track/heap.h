// What programs take from the allocator and from mmap() and give back, whichever source saw it: single events paired
// by address, and sums over intervals. Call in time order.
#pragma once

#include "client/analysis/track/stacks.h"

enum heap_kind {
    HEAP_MALLOC,
    HEAP_MMAP,
    HEAP_KINDS,
};

// A stack as SmartPerf's tables know it, and as a stack of the trace.
struct heap_site {
    row_id callchain, stack; // Either may be NO_ROW.
    string_id file, symbol;  // Of the innermost frame outside the C and C++ libraries.
};

#define NO_HEAP_SITE ((struct heap_site){ NO_ROW, NO_ROW })

struct heap_event {
    int64_t ts;
    enum heap_kind kind;
    row_id ipid, itid;
    uint64_t address, size; // free() has no size.
    double weight;          // How many allocations a sampled one stands for; otherwise 1.
    struct heap_site site;
    string_id label;
};

// Estimates are not whole numbers.
struct heap_amounts {
    double allocations, allocated, releases, released, temporary;
    double at_peak; // A change of what the stack held at its process's true peak. Only intervals know that.
};

// Rounds one, within what a sum can take.
int64_t heap_whole(double value);

// An event or an interval of one stack. A release belongs to the stack and the thread that allocated.
struct heap_change {
    int64_t ts;
    int64_t origin_ts; // When the memory was allocated; NO_VALUE for an interval.
    enum heap_kind kind;
    row_id ipid, itid, stack;
    struct heap_amounts amounts;
};

struct heap_process {
    bool attached, forked, inexact;
    uint64_t peak_size;
    int64_t peak_ts; // NO_VALUE if the device did not look for the peak.
};

// What the trace holds.
struct heap_facts {
    bool is_recorded;
    bool has_kind[HEAP_KINDS];
    bool is_sampled;
    uint32_t sample_interval; // In bytes; 0 if the trace does not say.
    bool lacks_temporary;     // hiprofiler's statistics do not count those, and samples cannot show them.
};

struct heap_facts *heap_facts_of(const struct trace *trace);

void heap_take(struct trace *trace, const struct heap_event *event);

// False if nothing is known at that address. munmap() may release parts of mappings, and several.
bool heap_release(struct trace *trace, const struct heap_event *event);

// The row of native_hook that holds the address now, or NO_ROW.
row_id heap_holder(const struct trace *trace, enum heap_kind kind, row_id ipid, uint64_t address);
void heap_label(struct trace *trace, row_id holder, string_id label);

void heap_add_interval(struct trace *trace, const struct heap_change *change);

void heap_describe_process(struct trace *trace, row_id ipid, const struct heap_process *news);
int64_t heap_true_peak_time(const struct trace *trace, row_id ipid);

// The stack without the allocator's own frames on top, so that its caller gets the blame.
row_id heap_trim_stack(const struct trace *trace, row_id stack);

// Goes through the events and then the intervals, each in time order. `position` starts at 0.
bool heap_next_change(const struct trace *trace, uint64_t *position, struct heap_change *ret);
