// The chosen keys of /proc/meminfo or /proc/vmstat.
#pragma once

#include "common/vec.h"
#include "plugins/support/poller.h"
#include "proto/memory.pb-c.h"

struct memory_key {
    char name[48]; // As the kernel spells it.
    int32_t number;
};

struct memory_counters {
    const struct counter_file *file;
    VEC(struct memory_key) keys; // Sorted by name.
};

// Each chooses what the config asks for, and notes the keys that this kernel lacks.
struct sonde_error *memory_counters_init_meminfo(struct memory_counters *counters, struct poller *poller);
struct sonde_error *memory_counters_init_vmstat(struct memory_counters *counters, struct poller *poller);
void memory_counters_deinit(struct memory_counters *counters);

// Appends the values to the poller's MemoryData.
struct sonde_error *memory_counters_put(const struct memory_counters *counters, struct poller *poller);
