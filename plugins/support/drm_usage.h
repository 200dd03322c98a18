// What a DRM driver writes into a descriptor's fdinfo: the kernel's Documentation/gpu/drm-usage-stats.rst.
#pragma once

#include "plugins/support/sysfs.h"

enum {
    DRM_MOST_PARTS = 16 // Engines, and regions.
};

struct drm_value {
    bool is_known;
    uint64_t number;
};

// An engine or a memory region.
struct drm_part {
    char name[32];
    struct drm_value busy_ns, cycles, total_cycles, max_hz, capacity;
    struct drm_value resident_bytes, total_bytes;
};

struct drm_parts {
    struct drm_part items[DRM_MOST_PARTS];
    size_t count;
};

struct drm_usage {
    struct sysfs_name driver, pci_slot;
    struct drm_value client_id;
    struct drm_parts engines, regions;
};

// False if the text is not a DRM client's.
bool drm_usage_parse(struct bytes text, struct drm_usage *usage);

// An engine's busy time between two readings, `elapsed` ns apart. A counter may fall for a while, and must then be
// taken to stand still, so this lifts `now` to what `before` had reached.
struct drm_value drm_usage_busy(const struct drm_usage *before, struct drm_part *now, uint64_t elapsed);

// Over all regions: what is resident or, where the driver does not say, allocated.
struct drm_value drm_usage_memory(const struct drm_usage *usage);
