// A circle of bytes. Positions only ever grow, so one that has been overwritten is simply less than `tail`.
#pragma once

#include "common/error.h"

struct ring {
    uint8_t *memory; // Costs nothing until it is touched.
    size_t capacity;
    uint64_t tail, head; // The oldest byte, and the end of the newest.
};

struct sonde_error *ring_init(struct ring *ring, size_t capacity);
void ring_deinit(struct ring *ring);

static inline size_t ring_room(const struct ring *ring)
{
    return ring->capacity - (size_t)(ring->head - ring->tail);
}

// There must be room.
void ring_append(struct ring *ring, const void *data, size_t size);

void ring_copy_out(const struct ring *ring, uint64_t position, void *out, size_t size);

// Frees the oldest `size` bytes. This may move an empty ring's positions forward.
void ring_drop(struct ring *ring, size_t size);
