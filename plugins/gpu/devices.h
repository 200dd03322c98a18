// The GPUs in /sys, and the files in which each driver shows their load, frequency and memory.
#pragma once

#include "plugins/support/nodes.h"
#include "plugins/support/sysfs.h"
#include "proto/gpu.pb-c.h"

enum gpu_value {
    GPU_LOAD,
    GPU_FREQUENCY,
    GPU_USED,
    GPU_TOTAL,
    GPU_VALUES,
};

struct gpu_device {
    struct sysfs_name name, driver;
    struct sysfs_path folder;
    struct node *nodes[GPU_VALUES]; // Any may be NULL.
    uint64_t factors[GPU_VALUES];
};

struct gpu_devices {
    VEC(struct gpu_device) all;
    struct node_set set;
};

// Notes what each lacks. A machine without any GPU is an error.
struct sonde_error *gpu_devices_find(struct gpu_devices *devices, const struct sonde_host *host);
void gpu_devices_deinit(struct gpu_devices *devices);

// Reads all values of all devices, or only the load of one. A device that sleeps is left to sleep.
struct sonde_error *gpu_devices_read(struct gpu_devices *devices);
struct sonde_error *gpu_device_read_load(struct gpu_device *device);

// What was read. The message borrows from the device.
void gpu_device_describe(struct gpu_device *device, Pb__GpuDevice *message);
