// Getting a thread its ring, waiting for room in it, and giving it back.
//
// A thread has events even after its last destructor, so its writer is freed only later, by a thread that starts.
#include <sys/mman.h>
#include <sys/prctl.h>

#include "plugins/agent/runtime/internal.h"

enum {
    MAX_WRITERS = 8192, // Further ones work, but their memory stays.
    REAPED_AT_ONCE = 16,
    BUSY = -1,
};

#define PATIENCE NS_PER_S
#define NAP (100 * NS_PER_US)

// Whoever changes `tid` to BUSY owns the rest.
struct slot {
    _Atomic int32_t tid;
    struct agent_writer *writer;
    size_t size;
};

AGENT_THREAD_LOCAL struct agent_writer *agent_writers[AGENT_SOURCE_COUNT];
static AGENT_THREAD_LOCAL uint32_t writer_sizes[AGENT_SOURCE_COUNT];

static struct slot slots[MAX_WRITERS];
static _Atomic size_t slots_used, next_to_reap;

static size_t ring_span(uint32_t ring_size)
{
    return AGENT_HEADER_SIZE + 2 * (size_t)ring_size;
}

static void free_writer(struct agent_writer *writer, size_t size)
{
    atomic_store(&writer->ring->is_abandoned, true);
    agent_unmap(writer->ring, ring_span(writer->ring_size));
    agent_unmap(writer, size);
}

static size_t enlist(struct agent_writer *writer, size_t size, int32_t tid)
{
    for (size_t i = 0; i < MAX_WRITERS; i++) {
        int32_t nobody = 0;
        if (atomic_load(&slots[i].tid) || !atomic_compare_exchange_strong(&slots[i].tid, &nobody, BUSY))
            continue;
        slots[i].writer = writer;
        slots[i].size = size;
        atomic_store(&slots[i].tid, tid);
        for (size_t used = atomic_load(&slots_used); used <= i;)
            atomic_compare_exchange_weak(&slots_used, &used, i + 1);
        return i;
    }
    return MAX_WRITERS;
}

static void reap_some(int32_t pid)
{
    size_t used = atomic_load(&slots_used);
    for (size_t i = 0; i < MIN(used, (size_t)REAPED_AT_ONCE); i++) {
        struct slot *slot = &slots[atomic_fetch_add(&next_to_reap, 1) % used];
        int32_t tid = atomic_load(&slot->tid);
        if (tid > 0 && syscall(SYS_tgkill, pid, tid, 0) < 0 && errno == ESRCH &&
            atomic_compare_exchange_strong(&slot->tid, &tid, BUSY)) {
            free_writer(slot->writer, slot->size);
            atomic_store(&slot->tid, 0);
        }
    }
}

void writers_forget(void)
{
    for (size_t source = 0; source < AGENT_SOURCE_COUNT; source++)
        agent_writers[source] = NULL;
    for (size_t i = atomic_exchange(&slots_used, 0); i-- > 0;)
        if (atomic_exchange(&slots[i].tid, 0) > 0)
            agent_unmap(slots[i].writer, slots[i].size);
}

// Gives the events that no hub has heard of.
static uint32_t close_writer(enum agent_source source, uint32_t call)
{
    struct agent_writer *writer = TAKE(agent_writers[source]);
    if (!writer)
        return 0;
    uint32_t untold = writer->call == call && !writer->config_size ? atomic_load(&writer->ring->dropped) : 0;
    if (writer->slot < MAX_WRITERS)
        atomic_store(&slots[writer->slot].tid, 0);
    free_writer(writer, writer_sizes[source]);
    return untold;
}

static bool map_ring(struct agent_writer *writer, const struct agent_reply *reply, int fd)
{
    uint32_t size = reply->ring_size;
    uint8_t *start = agent_map(NULL, ring_span(size), -1, 0);
    if (!start)
        return false;
    if (fd >= 0 && (!agent_map(start, AGENT_HEADER_SIZE + size, fd, 0) ||
                    (size && !agent_map(start + AGENT_HEADER_SIZE + size, size, fd, AGENT_HEADER_SIZE)))) {
        agent_unmap(start, ring_span(size));
        return false;
    }
    madvise(start, ring_span(size), MADV_DONTFORK);
    madvise(start, ring_span(size), MADV_DONTDUMP);
    writer->ring = (struct agent_ring *)start;
    writer->data = start + AGENT_HEADER_SIZE;
    writer->ring_size = writer->limit = size;
    writer->mask = size - 1;
    writer->counts_cycles = reply->counts_cycles;
    writer->config_size = reply->config_size;
    writer->is_blocking = reply->is_blocking;
    return true;
}

// If the hub cannot be reached just now, the writer gets a private ring without room, which counts until a retry.
static bool connect_writer(struct agent_writer *writer, const struct agent_request *request)
{
    struct agent_reply reply;
    int fd;
    enum link_result result = link_ask(agent_door->invitations[writer->source].address, request, &reply, &fd);
    if (result == LINK_REFUSED) {
        atomic_compare_exchange_strong(&agent_door->calls[writer->source], &writer->call, 0);
        return false;
    }
    bool is_mapped = fd >= 0 && map_ring(writer, &reply, fd);
    if (fd >= 0)
        syscall(SYS_close, fd);
    writer->next_probe = clock_boottime() + PATIENCE;
    return is_mapped || map_ring(writer, &(struct agent_reply){ 0 }, -1);
}

struct agent_writer *agent_writer_open(enum agent_source source, size_t state_size)
{
    KEEP_ERRNO;
    if (atomic_load(&agent_door->calls[source]) == AGENT_UNSTARTED)
        agent_start(source);
    uint32_t call = atomic_load(&agent_door->calls[source]);
    struct agent_request request;
    if (call == AGENT_UNSTARTED || !door_describe(source, &request))
        return NULL;
    uint32_t untold = close_writer(source, call);
    if (!call)
        return NULL;
    reap_some(request.pid);
    request.tid = (int32_t)syscall(SYS_gettid);
    prctl(PR_GET_NAME, request.thread_name);

    size_t size = sizeof(struct agent_writer) + state_size;
    struct agent_writer *writer = agent_map(NULL, size, -1, 0);
    if (!writer)
        return NULL;
    madvise(writer, size, MADV_WIPEONFORK);
    *writer = (struct agent_writer){ .call = call, .source = source };
    if (!connect_writer(writer, &request)) {
        agent_unmap(writer, size);
        return NULL;
    }
    agent_drop(writer, untold);
    writer->slot = enlist(writer, size, request.tid);
    writer_sizes[source] = (uint32_t)size;
    return agent_writers[source] = writer;
}

static bool has_room(struct agent_writer *writer, uint32_t size)
{
    writer->limit = atomic_load_explicit(&writer->ring->tail, memory_order_acquire) + writer->ring_size;
    return writer->limit - writer->head >= size;
}

static bool ring_bell(const struct agent_writer *writer)
{
    return link_ring_bell(writer->source, agent_door->invitations[writer->source].address);
}

// Once the hub has kept us waiting in vain, there is no more waiting until it has moved.
static bool wait_for_room(struct agent_writer *writer, uint32_t size)
{
    if (writer->is_stalled && writer->stalled_tail == writer->limit - writer->ring_size)
        return false;
    uint64_t deadline = ring_bell(writer) ? clock_boottime() + PATIENCE : 0;
    while (!atomic_load(&writer->ring->is_closed) && clock_boottime() < deadline) {
        syscall(SYS_nanosleep, (long[]){ 0, NAP }, NULL);
        if (has_room(writer, size))
            return true;
    }
    writer->is_stalled = true;
    writer->stalled_tail = writer->limit - writer->ring_size;
    return false;
}

bool agent_make_room(struct agent_writer *writer, uint32_t size)
{
    KEEP_ERRNO;
    if (has_room(writer, size) || (writer->is_blocking && writer->ring_size && wait_for_room(writer, size)))
        return true;
    agent_drop(writer, 1);
    uint64_t now = clock_boottime();
    if (now >= writer->next_probe) {
        writer->next_probe = now + PATIENCE;
        // With a closed ring the next event asks for a new one, and so learns whether the session is still there.
        if (!writer->config_size || !ring_bell(writer))
            atomic_store(&writer->ring->is_closed, true);
    }
    return false;
}
