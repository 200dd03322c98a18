// The dma-buf descriptors that a process holds.
#pragma once

#include "plugins/support/process_table.h"

// Appends a DmaInfo for each to the poller's MemoryData.
void dma_put(struct poller *poller, const struct process *process);
