// Reads the rings of all CPUs as one stream in the order of time, and turns it into batches of samples.
#pragma once

#include "plugins/perf/batch.h"
#include "plugins/perf/stacks.h"
#include "plugins/perf/taps.h"

struct collector {
    const struct sonde_host *host;
    const struct perf_settings *settings;
    struct taps *taps;
    struct perf_tasks tasks;
    struct batch batch;
    struct stacks *stacks;
    struct raw_stack stack; // Of the sample at hand.
    uint8_t *scratch;

    int64_t namespace_shift; // Our CLOCK_MONOTONIC less the kernel's.
    uint64_t clock_offset;   // BOOTTIME less the time in records.
    uint64_t drained_to;     // BOOTTIME.
    uint64_t lost_in_records, lost_reported;
    bool has_noted_loss, has_noted_throttling;

    // For a plugin that follows processes in the same way, and has events of its own in the rings. It gets all samples
    // and the news of overruns in place of the batch, and sees every other record once `tasks` has.
    struct sonde_error *(*divert)(struct collector *collector, const struct record_origin *record, uint64_t time);
};

struct sonde_error *collector_init(struct collector *collector, const struct sonde_host *host, struct taps *taps);
void collector_deinit(struct collector *collector);

// Takes in every record up to this moment.
struct sonde_error *collector_drain(struct collector *collector);

// Takes in one. `time` is its BOOTTIME.
struct sonde_error *collector_take(struct collector *collector, struct cpu_slot *slot, struct bytes bytes,
                                   uint64_t time);

// Adds the time so far of the threads that are off the CPU. With `forget`, their waits end there.
struct sonde_error *collector_cut_waits(struct collector *collector, bool forget);

// Also counts the loss that no record has told of yet, and notes events that had to share a counter.
void collector_settle_loss(struct collector *collector);
