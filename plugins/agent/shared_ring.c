#include "plugins/agent/shared_ring.h"

#include <errno.h>
#include <sys/mman.h>

#include "common/map.h"
#include "common/thread.h"

#define USER_BUDGET ((sizeof(void *) > 4 ? 512 : 128) * MIB)
#define LARGEST_RING (USER_BUDGET / 16)

// Across all sessions.
static pthread_mutex_t budget_lock = PTHREAD_MUTEX_INITIALIZER;
static struct map bytes_by_uid;

// A ring takes a small share of what is left, so that thousands of threads still get one.
static bool charge(struct shared_ring *ring, size_t wanted)
{
    HOLD(&budget_lock);
    uint64_t *used = map_slot(&bytes_by_uid, ring->uid);
    if (!used || *used + AGENT_HEADER_SIZE > USER_BUDGET)
        return false;
    size_t left = USER_BUDGET - (size_t)*used, size = AGENT_MIN_RING;
    while (size < wanted && 2 * size <= MIN(LARGEST_RING, left / (size < MIB ? 256 : 16)))
        size *= 2;
    ring->size = left > USER_BUDGET / 8 ? (uint32_t)size : 0;
    *used += AGENT_HEADER_SIZE + ring->size;
    return true;
}

static void refund(const struct shared_ring *ring)
{
    HOLD(&budget_lock);
    uint64_t *used = map_find(&bytes_by_uid, ring->uid);
    if (used && !(*used -= AGENT_HEADER_SIZE + ring->size))
        map_remove(&bytes_by_uid, ring->uid);
    if (!bytes_by_uid.count)
        map_deinit(&bytes_by_uid);
}

int shared_ring_init(struct shared_ring *ring, uint32_t uid, size_t wanted, struct bytes config)
{
    *ring = (struct shared_ring){ .uid = uid };
    if (!charge(ring, wanted)) {
        errno = EDQUOT;
        return -1;
    }
    size_t span = AGENT_HEADER_SIZE + ring->size;
    AUTO_FD fd = memfd_create("sonde-ring", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    void *memory = MAP_FAILED;
    if (fd >= 0 && ftruncate(fd, (off_t)span) == 0 && fcntl(fd, F_ADD_SEALS, AGENT_SEALS) == 0)
        memory = mmap(NULL, span, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED) {
        refund(ring);
        return -1;
    }
    madvise(memory, span, MADV_DONTFORK);
    ring->header = memory;
    memcpy(ring->header->config, config.data, config.size);
    return take_fd(&fd);
}

void shared_ring_deinit(struct shared_ring *ring)
{
    if (!ring->header)
        return;
    atomic_store(&ring->header->is_closed, true);
    // A thread that sleeps on keeps its mapping, but need not keep the pages.
    madvise((uint8_t *)ring->header + AGENT_HEADER_SIZE, ring->size, MADV_REMOVE);
    munmap(TAKE(ring->header), AGENT_HEADER_SIZE + ring->size);
    refund(ring);
}

bool shared_ring_look(struct shared_ring *ring)
{
    uint32_t head = atomic_load_explicit(&ring->header->head, memory_order_acquire);
    bool is_sound = head - ring->tail <= ring->size;
    ring->head = is_sound ? head : ring->tail;
    return is_sound;
}

bool shared_ring_read(struct shared_ring *ring, size_t most, struct buf *out)
{
    uint32_t size = (uint32_t)MIN((size_t)(ring->head - ring->tail), most);
    if (!size)
        return false;
    const uint8_t *data = (const uint8_t *)ring->header + AGENT_HEADER_SIZE;
    uint32_t start = ring->tail & (ring->size - 1), first = MIN(size, ring->size - start);
    buf_append(out, data + start, first);
    buf_append(out, data, size - first);
    ring->tail += size;
    atomic_store_explicit(&ring->header->tail, ring->tail, memory_order_release);
    return true;
}

uint32_t shared_ring_take_dropped(struct shared_ring *ring)
{
    uint32_t before = ring->dropped;
    ring->dropped = atomic_load_explicit(&ring->header->dropped, memory_order_relaxed);
    return ring->dropped - before;
}
