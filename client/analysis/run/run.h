// A run's folder: its manifest, its traces, and how their clocks map to the host's.
#pragma once

#include <sonde/run.h>

#include "client/analysis/input/load.h"

#define RUN_MANIFEST "manifest.json"

// The device's BOOTTIME `device_ns` was the host's REALTIME `host_ns`.
struct run_clock {
    int64_t device_ns, host_ns;
    double drift;        // As a fraction.
    int64_t uncertainty; // NO_VALUE if there is no estimate, and the trace is taken to start with the others.
};

struct run_member {
    struct sonde_run_trace facts;
    struct run_clock clock;
    struct clock_snapshot header; // Zero if the file has none.
    int64_t origin;               // When the first device of this repeat started, on the host's clock.
};

struct sonde_run {
    struct sonde_run_info info;
    const char *path;
    VEC(struct run_member) members;
    bool has_repeats;

    struct import_options options;
    load_progress *progress;
    void *context;
    uint64_t done, total;

    VEC(void *) owned; // What the pointers above lead to.
    bool failed;
};

bool run_is_folder(const char *path);

// `run` starts as zero, and needs deinit also after an error. `only` is as for sonde_run_open().
struct sonde_error *run_init(struct sonde_run *run, const char *path, const char *only);
void run_deinit(struct sonde_run *run);

// For run_init(): fills in what the manifest says, and trusts none of it.
struct sonde_error *run_read_manifest(struct sonde_run *run);

// Text that lives as long as the run. "" without memory, which sets `failed`.
const char *run_keep(struct sonde_run *run, const char *format, ...) PRINTF_LIKE(2);

// Gives NULL for a member without a trace. A file that cannot be imported is no error, but that member's outcome.
struct sonde_error *run_load(struct sonde_run *run, struct run_member *member, struct trace **ret);

// Makes a member's trace start when its repeat did, so that times from the start mean the same on every device.
void run_share_start(const struct run_member *member, struct trace *trace);

// NULL if all went well, and otherwise a line such as "unreachable: connection refused".
const char *run_failure(struct sonde_run *run, const struct run_member *member);

// For a column that only runs with repeats have: 0 in the others.
static inline uint32_t run_repeat_shown(const struct sonde_run *run, const struct run_member *member)
{
    return run->has_repeats ? member->facts.repeat : 0;
}

int64_t run_host_time(const struct run_clock *clock, int64_t device_time);
