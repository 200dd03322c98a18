// The heap of one process: what is live, and what each stack has allocated and released.
#pragma once

#include "plugins/heap/blocks.h"
#include "plugins/heap/names.h"

// The values are RecordStatisticsEvent's.
enum heap_type {
    HEAP_TYPE_MALLOC,
    HEAP_TYPE_MMAP,
    HEAP_TYPE_COUNT,
};

struct heap_totals {
    uint64_t allocations, releases, allocated, released;
};

// With sampling: the same, with each sample weighted.
struct heap_estimates {
    double allocations, releases, temporary;
    uint64_t allocated, released;
};

// One stack of one thread, or of all. The first of each type stands for the stacks that found no room.
struct heap_site {
    struct heap_totals totals;
    uint64_t live, at_peak, peak_number; // `at_peak` is out of date, and `live` stands for it, after a newer peak.
    uint64_t temporary;
    struct heap_estimates estimates;
    uint64_t reported_changes, reported_peak;
    struct heap_stack stack;
    struct definition definition;
    enum heap_type type;
    int32_t tid;
    char thread_name[16];
};

struct heap_peak {
    uint64_t live, size, stamp;
    uint64_t number; // Of new highs so far.
};

struct heap_pages {
    uint64_t start, end, stamp;
    uint32_t site;
    bool is_counted; // Of the pieces of one mapping, one counts as its release.
};

// A stream's `user`.
struct heap_writer {
    const struct agent_stream *stream;
    int32_t site_tid;
    uint64_t last_block;
    struct definition name; // Renewed with each drain.
    const uint8_t *next, *end;
    uint32_t slots[HEAP_STACK_SLOTS]; // Its stacks, as indexes into `sites`.
};

struct heap_ledger {
    struct heap_session *session;
    struct agent_process *process;
    char name[256];
    struct heap_names names;
    struct blocks blocks;
    VEC(struct heap_pages) pages; // In rising order.
    VEC(struct heap_site) sites;
    struct map sites_by_hash;
    size_t stack_bytes, writer_count;
    uint64_t footprint; // Its part of the session's.
    struct heap_peak peaks[HEAP_TYPE_COUNT];
    uint64_t last_time;
    uint64_t peak_time, timed_peak; // The time of the peak with that number.
    uint64_t reported_peak;
    bool is_full, is_reported, is_reported_inexact;
};

// ledger.c. NULL when memory runs out.
struct heap_ledger *heap_ledger_create(struct heap_session *session, struct agent_process *process);
void heap_ledger_destroy(struct heap_ledger *ledger);
DEFINE_AUTO(heap_ledger)

// Applies the records of all streams below `horizon`, in the order of their stamps.
struct sonde_error *heap_ledger_drain(struct heap_ledger *ledger, uint64_t horizon);

// How many allocations a sample of this size stands for.
double heap_weight(const struct heap_ledger *ledger, uint64_t size);

// report.c. Single events are given strictly rising times, so that readers pair them as we did.
uint64_t heap_event_time(struct heap_ledger *ledger, uint64_t stamp);

// `writer` is NULL for a block that was held back.
void heap_emit_alloc(struct heap_ledger *ledger, struct heap_writer *writer, uint64_t time, const struct block *block);

// A free, an mmap or a munmap. `site` is 0 for no stack.
void heap_emit_change(struct heap_ledger *ledger, struct heap_writer *writer, Pb__NativeHookData__EventCase kind,
                      uint64_t stamp, struct heap_pages range);

// Makes the next report a whole one, for a reader who has not seen those before it.
void heap_report_anew(struct heap_ledger *ledger);

// Emits what has changed: the state of the process, statistics, and the blocks held back since before `held_before`.
void heap_report_changes(struct heap_ledger *ledger, uint64_t time, uint64_t held_before);
