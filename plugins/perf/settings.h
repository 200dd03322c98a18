// A config, checked against the client's grants and against what this kernel can do.
#pragma once

#include <sonde/plugin.h>

#include "common/buf.h"
#include "plugins/perf/event.h"

enum {
    MAX_EVENTS = 16,
};

struct perf_settings {
    Pb__PerfConfig *config;
    struct perf_event events[MAX_EVENTS + 1]; // Off-CPU time may come on top.
    uint32_t event_count;
    uint32_t max_depth;
    uint32_t max_chain; // The kernel's limit on a call chain.
    uint64_t max_rate;  // And on samples a second.
    bool whole_system;
    bool kernel_frames; // The client may see them, and the kernel gives them.
};

// Takes `config` over, also on failure. Its targets must have been authorised.
struct sonde_error *perf_settings_init(struct perf_settings *settings, const struct sonde_host *host,
                                       Pb__PerfConfig *config);
void perf_settings_deinit(struct perf_settings *settings);

// Says what this device and this client can sample, in notes. Fails if that is nothing.
struct sonde_error *perf_settings_probe(const struct sonde_host *host);

// About how many samples a second an event gives on a busy CPU; 0 if there is no telling.
uint64_t perf_settings_expected_rate(const struct perf_event *event);

// Appends a PerfEvent for each event, as fields of a PerfRecord.
void perf_settings_put_events(const struct perf_settings *settings, struct buf *out);
