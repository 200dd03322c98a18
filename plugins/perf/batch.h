// The samples and gaps that wait to be sent, and the definitions that must go before them.
#pragma once

#include "common/vec.h"
#include "plugins/perf/settings.h"
#include "plugins/support/stack_table.h"

struct batch_row {
    uint64_t time, weight;
    uint32_t thread, stack, cpu, event;
};

struct batch {
    const struct sonde_host *host;
    const struct perf_settings *settings;
    struct stack_table table;
    bool has_defined_events; // In this generation.
    VEC(struct batch_row) rows;
    uint64_t latest; // No row may be older.
    struct buf gaps, payload;
};

void batch_init(struct batch *batch, const struct sonde_host *host, const struct perf_settings *settings);
void batch_deinit(struct batch *batch);

// Sends the batch if it is full. Ids from the table must not be kept across either of these two.
struct sonde_error *batch_add(struct batch *batch, struct batch_row row);

// Sends what there is. Nothing older than `time` will be added from now on.
struct sonde_error *batch_send(struct batch *batch, uint64_t time);

void batch_add_gap(struct batch *batch, Pb__PerfGap__Reason reason, uint32_t cpu, uint64_t begin, uint64_t end,
                   uint64_t lost);
