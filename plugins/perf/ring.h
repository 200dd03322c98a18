// The buffer in which the kernel leaves the records of one CPU.
#pragma once

#include <linux/perf_event.h>

#include "common/base.h"

struct perf_ring {
    struct perf_event_mmap_page *control; // NULL unless it is mapped.
    const uint8_t *data;
    size_t size;
    uint64_t head, tail; // The records between them are ours to read.
    uint64_t damaged;    // How often the rest had to be skipped.
};

// `size` is a power of two, and whole pages. False, with errno, on failure.
bool perf_ring_map(struct perf_ring *ring, int fd, size_t size);
void perf_ring_unmap(struct perf_ring *ring);

// Makes what the kernel has written by now readable.
void perf_ring_refresh(struct perf_ring *ring);

// The time of the next record; UINT64_MAX if there is none.
uint64_t perf_ring_next_time(struct perf_ring *ring);

// After perf_ring_next_time() found one: that record, in place, or in `scratch` (64 KiB) if it straddles the ring's
// end.
struct bytes perf_ring_peek(const struct perf_ring *ring, uint8_t *scratch);

// Gives its space back to the kernel.
void perf_ring_consume(struct perf_ring *ring, size_t size);
