#include "plugins/perf/ring.h"

#include <string.h>
#include <sys/mman.h>

enum {
    // Every event has the same first fields (id, ip, tid, time), and other records end in tid, time and id.
    SAMPLE_TIME_OFFSET = 32,
    TIME_FROM_END = 16,
    SMALLEST_RECORD = 32,
};

bool perf_ring_map(struct perf_ring *ring, int fd, size_t size)
{
    size_t page = (size_t)getpagesize();
    uint8_t *memory = mmap(NULL, page + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return false;
    *ring = (struct perf_ring){ .control = (struct perf_event_mmap_page *)memory, .data = memory + page, .size = size };
    return true;
}

void perf_ring_unmap(struct perf_ring *ring)
{
    if (ring->control)
        munmap(ring->control, (size_t)getpagesize() + ring->size);
    *ring = (struct perf_ring){ 0 };
}

void perf_ring_refresh(struct perf_ring *ring)
{
    // A 32-bit kernel's head wraps at 32 bits, and no ring is as large as that.
    uint32_t head = __atomic_load_n((uint32_t *)&ring->control->data_head, __ATOMIC_ACQUIRE);
    ring->head = ring->tail + (uint32_t)(head - (uint32_t)ring->tail);
}

// Records are multiples of eight bytes, so no word straddles the end.
static const void *word_at(const struct perf_ring *ring, size_t offset)
{
    return ring->data + ((ring->tail + offset) & (ring->size - 1));
}

uint64_t perf_ring_next_time(struct perf_ring *ring)
{
    if (ring->head == ring->tail)
        return UINT64_MAX;
    const struct perf_event_header *header = word_at(ring, 0);
    bool is_sample = header->type == PERF_RECORD_SAMPLE;
    if (header->size < SMALLEST_RECORD + (is_sample ? 8 : 0) || header->size % 8 ||
        header->size > MIN(ring->head - ring->tail, ring->size)) {
        ring->damaged++;
        perf_ring_consume(ring, (size_t)(ring->head - ring->tail));
        return UINT64_MAX;
    }
    uint64_t time = *(const uint64_t *)word_at(ring, is_sample ? SAMPLE_TIME_OFFSET : header->size - TIME_FROM_END);
    return MIN(time, UINT64_MAX - 1);
}

struct bytes perf_ring_peek(const struct perf_ring *ring, uint8_t *scratch)
{
    const uint8_t *start = word_at(ring, 0);
    size_t size = ((const struct perf_event_header *)start)->size;
    size_t before_end = (size_t)(ring->data + ring->size - start);
    if (size <= before_end)
        return (struct bytes){ start, size };
    memcpy(scratch, start, before_end);
    memcpy(scratch + before_end, ring->data, size - before_end);
    return (struct bytes){ scratch, size };
}

void perf_ring_consume(struct perf_ring *ring, size_t size)
{
    ring->tail += size;
    __atomic_store_n(&ring->control->data_tail, ring->tail, __ATOMIC_RELEASE);
}
