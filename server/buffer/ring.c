#include "server/buffer/ring.h"

#include <string.h>
#include <sys/mman.h>

#include "common/units.h"

struct sonde_error *ring_init(struct ring *ring, size_t capacity)
{
    void *memory = mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return sonde_error_errno("reserve a ring of %s", units_size(capacity).text);
    // A launched command must not inherit other sessions' data, nor make us copy it on write.
    madvise(memory, capacity, MADV_DONTFORK);
    madvise(memory, capacity, MADV_NOHUGEPAGE);
    *ring = (struct ring){ .memory = memory, .capacity = capacity };
    return NULL;
}

void ring_deinit(struct ring *ring)
{
    if (ring->memory)
        munmap(ring->memory, ring->capacity);
    *ring = (struct ring){ 0 };
}

void ring_append(struct ring *ring, const void *data, size_t size)
{
    if (!size)
        return;
    size_t offset = (size_t)(ring->head % ring->capacity), first = MIN(size, ring->capacity - offset);
    memcpy(ring->memory + offset, data, first);
    memcpy(ring->memory, (const uint8_t *)data + first, size - first);
    ring->head += size;
}

void ring_copy_out(const struct ring *ring, uint64_t position, void *out, size_t size)
{
    size_t offset = (size_t)(position % ring->capacity), first = MIN(size, ring->capacity - offset);
    memcpy(out, ring->memory + offset, first);
    memcpy((uint8_t *)out + first, ring->memory, size - first);
}

void ring_drop(struct ring *ring, size_t size)
{
    ring->tail += size;
    // Starting over whenever the reader has caught up keeps a large ring down to a few resident pages.
    if (ring->tail == ring->head)
        ring->tail = ring->head = roundup(ring->head, ring->capacity);
}
