// The plugin's records, in the order that hiprofiler's readers need: clocks, symbols, the opening statistics, batches
// of events, the closing statistics and the names of processes. What events depend on goes out as definitions.
#pragma once

#include <sonde/plugin.h>

#include "common/stack/symbols.h"
#include "plugins/ftrace/encode.h"
#include "plugins/ftrace/kernel_ring.h"

struct cpu_batch {
    struct buf events;
    uint64_t overwritten; // Before them.
};

// The caller sets the first group, and the rest starts as zero.
struct output {
    const struct sonde_host *host;
    const struct plans *plans;
    size_t threshold; // A batch goes out once it has this many bytes.
    bool monotonic;   // Events are stamped on CLOCK_MONOTONIC.

    struct symbol_table functions; // The kernel's.
    uint64_t clock_offset;
    struct buf clocks, opening; // Defined again in each generation,
    struct map named;           // as are these addresses when they next occur.
    VEC(struct cpu_batch) cpus;
    size_t size;
    uint32_t events;
    uint64_t oldest; // The BOOTTIME of the first of them.
    struct buf payload;
};

void output_deinit(struct output *output);

// Without this call, or if the kernel hides its addresses, they stay unnamed.
struct sonde_error *output_load_functions(struct output *output, const char *root);

// With `all_functions` the whole symbol table goes out. The addresses that events hold are named in any case.
struct sonde_error *output_begin(struct output *output, const struct kernel_ring *ring, bool all_functions);

// `event->timestamp` is BOOTTIME.
struct sonde_error *output_add(struct output *output, uint32_t cpu, struct event *event);

// Counts events that are missing before the CPU's next one.
struct sonde_error *output_gap(struct output *output, uint32_t cpu, uint64_t lost);

struct sonde_error *output_flush(struct output *output);
struct sonde_error *output_name_processes(struct output *output, const struct threads *threads);
struct sonde_error *output_end(struct output *output, const struct kernel_ring *ring, const struct threads *threads);
