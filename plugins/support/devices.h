// Named sets of counters that come and go, such as disks and network interfaces.
#pragma once

#include "common/map.h"
#include "common/vec.h"
#include "plugins/support/counter.h"

enum {
    DEVICE_COUNTERS = 17
};

struct device {
    char name[48]; // Valid UTF-8.
    bool is_new;   // Then `change` is all that it has ever counted.
    struct counter counters[DEVICE_COUNTERS];
    uint64_t key;
};

VEC_TYPE(device_vec, struct device)

// Zero is an empty set.
struct devices {
    struct device_vec present; // Those updated since devices_begin(), in that order.
    struct device_vec previous;
    struct map previous_index;
};

// Starts a sample. Devices that it does not update are forgotten. This and devices_update() fail only for memory.
bool devices_begin(struct devices *devices);
bool devices_update(struct devices *devices, struct bytes name, const uint64_t readings[DEVICE_COUNTERS]);
void devices_deinit(struct devices *devices);
