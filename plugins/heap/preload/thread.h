// What the hooks do for the calling thread. The parts that every allocation passes through are inline.
#pragma once

#include "common/stack/live.h"
#include "plugins/agent/runtime/agent.h"
#include "plugins/heap/preload/fingerprint.h"
#include "plugins/heap/record.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))

enum {
    RULE_CACHE_SIZE = 4096,
    MAX_CODE_RANGES = 256,
};

struct code_range {
    uintptr_t start, end;
};

// The state of a heap writer. Most of its pages are never touched.
struct heap_thread {
    bool is_ready;
    bool is_selective; // Not every block is reported.
    struct heap_settings settings;
    uint32_t unloads; // The value of heap_unloads that the caches are right for.
    int64_t until_sample;
    uint64_t random;
    struct live_unwinder unwinder;
    size_t code_count;
    struct code_range code[MAX_CODE_RANGES]; // What the plugin has been told of.
    uint64_t addresses[HEAP_MAX_DEPTH];
    struct unwind_cache_entry rules[RULE_CACHE_SIZE];
    struct fingerprint_cache steps;
    uint64_t stack_hashes[HEAP_STACK_SLOTS];
};

// Set while a hook runs, so that what an allocator does inside is not taken for the program's doing.
extern AGENT_THREAD_LOCAL bool heap_is_busy;

// Raised around each dlclose(), after which addresses may mean other code.
extern _Atomic uint32_t heap_unloads;

// thread.c
void heap_thread_prepare(struct agent_writer *writer);
bool heap_thread_take_sample(struct heap_thread *thread);
void heap_report_with_stack(struct agent_writer *writer, const struct stack_registers *registers,
                            enum heap_record_kind kind, const void *address, uint64_t size, uint64_t stamp);

// code.c: tells the plugin where the code of a stack is mapped. False if the ring had no room.
bool heap_report_code(struct agent_writer *writer, const uint64_t *addresses, size_t count);

// chosen.c: the reported blocks, when those are not all. It may claim more than were added, but never fewer.
enum {
    CHOSEN_BUCKET_BITS = 14
};
extern _Atomic uint8_t chosen_counts[1 << CHOSEN_BUCKET_BITS];
void chosen_add(const void *address);
bool chosen_remove(const void *address);

ALWAYS_INLINE size_t chosen_bucket(const void *address)
{
    return (uint32_t)((uintptr_t)address >> 4) * 0x9e3779b1u >> (32 - CHOSEN_BUCKET_BITS);
}

ALWAYS_INLINE struct heap_thread *heap_thread_of(struct agent_writer *writer)
{
    return (struct heap_thread *)writer->state;
}

// NULL if the hook is only to forward. Otherwise end with heap_leave().
ALWAYS_INLINE struct agent_writer *heap_enter(void)
{
    if (!agent_is_wanted(AGENT_HEAP) || heap_is_busy)
        return NULL;
    heap_is_busy = true;
    struct agent_writer *writer = agent_writer(AGENT_HEAP, sizeof(struct heap_thread));
    if (UNLIKELY(!writer))
        heap_is_busy = false;
    else if (UNLIKELY(!heap_thread_of(writer)->is_ready))
        heap_thread_prepare(writer);
    return writer;
}

ALWAYS_INLINE void heap_leave(void)
{
    heap_is_busy = false;
}

ALWAYS_INLINE uint64_t heap_stamp(const struct agent_writer *writer)
{
    return agent_ordered_stamp(writer->counts_cycles);
}

ALWAYS_INLINE void heap_write(struct agent_writer *writer, enum heap_record_kind kind, uint32_t slot,
                              const void *address, uint64_t size, uint64_t stamp)
{
    struct heap_record *record = agent_reserve(writer, sizeof *record);
    if (LIKELY(record)) {
        *record = (struct heap_record){ stamp, (uintptr_t)address, kind, slot, MIN(size, HEAP_MAX_SIZE) };
        agent_commit(writer, sizeof *record);
    }
}

// The stack begins in the hook that this is inlined into. A `stamp` of 0 stands for now.
ALWAYS_INLINE void heap_report(struct agent_writer *writer, bool with_stack, enum heap_record_kind kind,
                               const void *address, uint64_t size, uint64_t stamp)
{
    if (with_stack) {
        struct stack_registers registers;
        live_registers(&registers);
        heap_report_with_stack(writer, &registers, kind, address, size, stamp);
    } else {
        heap_write(writer, kind, 0, address, size, stamp ? stamp : heap_stamp(writer));
    }
}

ALWAYS_INLINE bool heap_is_chosen(struct heap_thread *thread, size_t size)
{
    if (size < thread->settings.min_size || !thread->settings.sees_malloc)
        return false;
    if (size >= thread->settings.sample_interval)
        return true;
    thread->until_sample -= (int64_t)MAX(size, 1);
    return UNLIKELY(thread->until_sample < 0) && heap_thread_take_sample(thread);
}

ALWAYS_INLINE void heap_report_alloc(struct agent_writer *writer, const void *block, size_t size)
{
    struct heap_thread *thread = heap_thread_of(writer);
    if (!block || (thread->is_selective && !heap_is_chosen(thread, size)))
        return;
    if (thread->is_selective)
        chosen_add(block);
    heap_report(writer, true, HEAP_ALLOC, block, size, 0);
}

// Whether the release of this block is to be reported. Ask once, while the block is still the program's.
ALWAYS_INLINE bool heap_forget(struct agent_writer *writer, const void *block)
{
    if (!heap_thread_of(writer)->is_selective)
        return block;
    return atomic_load_explicit(&chosen_counts[chosen_bucket(block)], memory_order_relaxed) && block &&
           chosen_remove(block);
}

ALWAYS_INLINE void heap_report_free(struct agent_writer *writer, const void *block)
{
    if (heap_forget(writer, block))
        heap_report(writer, heap_thread_of(writer)->settings.has_free_stacks, HEAP_FREE, block, 0, 0);
}
