// What a device is doing, worked out from the records of the five polled plugins. It does no I/O and draws nothing.
// Zero is a valid empty model. Throughout, NAN is a figure that is not known.
#pragma once

#include <sonde/recording.h>

#include "client/cli/top/history.h"
#include "client/cli/top/tasks.h"

enum model_source {
    MODEL_CPU,
    MODEL_MEMORY,
    MODEL_PROCESSES,
    MODEL_DISK,
    MODEL_NETWORK,
    MODEL_SOURCE_COUNT
};

struct core {
    int32_t number;
    uint64_t busy_ms, all_ms;
    double load;  // Percent.
    uint32_t khz; // 0 is unknown.
};

VEC_TYPE(core_vec, struct core)

// Bytes. `used` is what is not available to new programs.
struct memory {
    uint64_t total, used, cache, swap_total, swap_used;
};

// The totals of one network interface or block device.
struct port {
    char name[32]; // Untrusted.
    uint64_t in, out;
};

VEC_TYPE(port_vec, struct port)

// Bytes per second.
struct flow {
    struct history in, out;
    struct port_vec ports;
    char busiest[32]; // The port that has last moved the most.
};

struct model {
    uint64_t times[MODEL_SOURCE_COUNT]; // The device's BOOTTIME at each source's latest sample; 0 before the first.

    struct history cpu; // Percent of the whole machine, as are the two parts.
    double cpu_user, cpu_system;
    struct core_vec cores; // Those that are online.

    struct memory memory;
    struct history memory_used; // Percent.

    struct flow disk, network;
    uint64_t read_kb, written_kb;

    struct tasks processes, threads;
    bool processes_go_on; // The latest record was full.
};

void model_deinit(struct model *model);

const char *model_source_name(enum model_source source);

// Ignores the records of other sources.
struct sonde_error *model_add(struct model *model, const struct sonde_record *record);

// Takes a record of a cpu-plugin that has one target. NOT_FOUND once that is not `process` any more.
struct sonde_error *model_add_threads(struct model *model, const struct sonde_record *record, struct task_key process);
