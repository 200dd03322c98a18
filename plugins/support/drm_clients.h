// The open DRM files of the targets or, without targets, of everybody. Each counts once, whoever shares it.
#pragma once

#include "plugins/support/drm_usage.h"
#include "plugins/support/process_table.h"

struct drm_client {
    const struct process *process; // NULL unless it was read in this sample.
    struct sysfs_name device;
    struct drm_usage usage;
    uint64_t from, to;                     // When it was read before, or 0, and now.
    struct drm_value busy[DRM_MOST_PARTS]; // Of each engine, between those.

    // Private.
    int32_t pid;
    uint64_t last_sample;
};

// Zero is the state before the first update.
struct drm_clients {
    VEC(struct drm_client) all;
    struct process_table table;
};

// Once a sample. It asks the host for the targets, which outdates those of any other process table.
struct sonde_error *drm_clients_update(struct drm_clients *clients, struct poller *poller);
void drm_clients_deinit(struct drm_clients *clients);

// Whether the device has a DRM driver at all.
bool drm_is_present(const struct sonde_host *host);
