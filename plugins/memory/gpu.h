// The GPU memory that processes hold.
#pragma once

#include "plugins/support/drm_clients.h"

// Appends a GpuMemoryInfo for each device that has a client with memory to a MemoryData.
void gpu_memory_put(struct buf *out, const struct drm_clients *clients);
