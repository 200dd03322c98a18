// libsonde-agent.so: the one runtime inside profiled programs. Each source is a library that links it.
//
//     if (!agent_is_wanted(AGENT_SECTIONS))
//         return;
//     struct agent_writer *writer = agent_writer(AGENT_SECTIONS, sizeof(struct my_thread));
//     struct my_record *record = writer ? agent_reserve(writer, sizeof *record) : NULL;
//     if (record) {
//         *record = (struct my_record){ agent_stamp(writer->counts_cycles), ... };
//         agent_commit(writer, sizeof *record);
//     }
//
// Nothing here allocates, locks, changes errno or is a cancellation point. A writer is not reentrant: a source that
// signal handlers may enter guards the whole sequence with a thread-local flag, and uses agent_drop() inside it.
// Take the writer anew for each event: a fork or a new session replaces it, and its state.
#pragma once

#include "plugins/agent/protocol.h"

#define AGENT_EXPORT __attribute__((visibility("default")))

// Other models call into the loader, which may allocate. Keep such data small: a late dlopen() has little room for it.
// musl has no room at all, but never allocates on access.
#ifdef AGENT_FOR_MUSL_DLOPEN
#define AGENT_THREAD_LOCAL __thread
#else
#define AGENT_THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))
#endif

// One thread's end of one ring.
struct agent_writer {
    uint32_t call;  // As in the door. A fork wipes it.
    uint32_t head;  // Ahead of the ring's only between reserve and commit.
    uint32_t limit; // The head may go this far without a look at the tail.
    uint32_t mask;
    uint8_t *data; // Mapped twice in a row, so a record never wraps.
    struct agent_ring *ring;
    bool counts_cycles;
    uint32_t config_size; // Of ring->config. 0 if the hub could not be reached: then every event is dropped.

    // The runtime's own.
    uint32_t ring_size;
    bool is_blocking, is_stalled;
    uint32_t stalled_tail;
    uint64_t next_probe;
    enum agent_source source;
    size_t slot;

    _Alignas(64) uint8_t state[]; // The source's own, zeroed at first.
};

extern AGENT_EXPORT struct agent_door *agent_door;
extern AGENT_EXPORT AGENT_THREAD_LOCAL struct agent_writer *agent_writers[AGENT_SOURCE_COUNT];

// For a source's constructor: lets sessions find it, and joins one that launched the program or waits for it.
// An event that comes earlier does the same.
AGENT_EXPORT void agent_start(enum agent_source source);

// The same for a library that a session is loading into a running program. That session cannot answer before the
// constructor has returned, and knocks afterwards.
AGENT_EXPORT void agent_start_dormant(enum agent_source source);

static inline bool agent_is_wanted(enum agent_source source)
{
    return atomic_load_explicit(&agent_door->calls[source], memory_order_relaxed);
}

AGENT_EXPORT struct agent_writer *agent_writer_open(enum agent_source source, size_t state_size);

// NULL if no session wants the source after all.
static inline struct agent_writer *agent_writer(enum agent_source source, size_t state_size)
{
    struct agent_writer *writer = agent_writers[source];
    uint32_t call = atomic_load_explicit(&agent_door->calls[source], memory_order_relaxed);
    if (LIKELY(writer && call && writer->call == call &&
               !atomic_load_explicit(&writer->ring->is_closed, memory_order_relaxed)))
        return writer;
    return agent_writer_open(source, state_size);
}

// Counts events as lost. Safe in a signal handler.
static inline void agent_drop(struct agent_writer *writer, uint32_t events)
{
    atomic_fetch_add_explicit(&writer->ring->dropped, events, memory_order_relaxed);
}

AGENT_EXPORT bool agent_make_room(struct agent_writer *writer, uint32_t size);

// Room for at most AGENT_MAX_RECORD bytes, right behind the last record. NULL counts as one lost event.
static inline void *agent_reserve(struct agent_writer *writer, uint32_t size)
{
    if (UNLIKELY(writer->limit - writer->head < size) && !agent_make_room(writer, size))
        return NULL;
    return writer->data + (writer->head & writer->mask);
}

// Publishes `size` of the reserved bytes. From here on they outlive a crash.
static inline void agent_commit(struct agent_writer *writer, uint32_t size)
{
    writer->head += size;
    atomic_store_explicit(&writer->ring->head, writer->head, memory_order_release);
}

// Writes a message's body, of at most the capacity that was asked for, and gives its size.
typedef size_t agent_compose_fn(void *body, const void *event, const void *config);

// All of the above in one, for rare events (see message.h). One from a handler that interrupts another is dropped.
AGENT_EXPORT void agent_post(enum agent_source source, size_t capacity, agent_compose_fn *compose, const void *event);
AGENT_EXPORT void agent_post_loss(enum agent_source source);

// What a composer would get, or NULL. It is valid until the thread's next post.
AGENT_EXPORT const void *agent_post_config(enum agent_source source);

// mmap() and munmap() that no hook sees. NULL on failure. An `fd` of -1 gives private zeroed memory.
AGENT_EXPORT void *agent_map(void *fixed_address, size_t size, int fd, size_t offset);
AGENT_EXPORT void agent_unmap(void *address, size_t size);
