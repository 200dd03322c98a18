#include "plugins/heap/preload/thread.h"

#include <string.h>

#include "common/hash.h"

AGENT_THREAD_LOCAL bool heap_is_busy;
_Atomic uint32_t heap_unloads;

// Programs that never allocate join their session too.
__attribute__((constructor)) static void start(void)
{
    bool was_busy = heap_is_busy;
    heap_is_busy = true;
    agent_start(AGENT_HEAP);
    heap_is_busy = was_busy;
}

// -ln(u) for a uniform u, to six digits and without libm.
static double random_exponential(struct heap_thread *thread)
{
    uint32_t bits = (uint32_t)hash_mix(thread->random += UINT64_C(0x9e3779b97f4a7c15)) | 1;
    int zeros = __builtin_clz(bits);
    double mantissa = (double)(bits << zeros) / 0x1p32; // From 1/2 to 1.
    double z = (1 - mantissa) / (1 + mantissa), square = z * z;
    return zeros * 0.6931471805599453 +
           2 * z * (1 + square * (1. / 3 + square * (.2 + square * (1. / 7 + square / 9))));
}

// Samples fall on the allocated bytes as a Poisson process, which has no memory: the next gap starts afresh.
bool heap_thread_take_sample(struct heap_thread *thread)
{
    thread->until_sample = (int64_t)(random_exponential(thread) * thread->settings.sample_interval);
    return true;
}

void heap_thread_prepare(struct agent_writer *writer)
{
    struct heap_thread *thread = heap_thread_of(writer);
    struct heap_settings *settings = &thread->settings;
    *settings = (struct heap_settings){ .sees_malloc = true, .sees_mmap = true }; // To count what is dropped.
    if (writer->config_size >= sizeof *settings)
        memcpy(settings, writer->ring->config, sizeof *settings);
    settings->max_depth = MAX(MIN(settings->max_depth, (uint32_t)HEAP_MAX_DEPTH), 1);
    thread->is_selective = settings->min_size || settings->sample_interval || !settings->sees_malloc;
    thread->unloads = atomic_load(&heap_unloads);
    thread->random = hash_mix(clock_boottime() ^ (uintptr_t)thread);
    heap_thread_take_sample(thread);
    live_unwinder_init(&thread->unwinder, thread->rules, RULE_CACHE_SIZE);
    thread->is_ready = true;
}

// Stacks are told apart by their hash alone: of a million, two share one once in ten million runs.
static uint64_t finish_hash(uint64_t hash)
{
    return hash | 1;
}

// A stack may be in either slot of a pair; this gives the one that it is in, if any. The first pair is not used.
static uint32_t slot_of(const struct heap_thread *thread, uint64_t hash)
{
    uint32_t slot = MAX((uint32_t)(hash >> 15) % HEAP_STACK_SLOTS, 2);
    return slot ^ (thread->stack_hashes[slot ^ 1] == hash);
}

// 0 if the ring had no room. That has counted as the loss of the event.
static uint32_t report_stack(struct agent_writer *writer, const struct stack_trace *trace, uint64_t hash, uint32_t slot)
{
    struct heap_thread *thread = heap_thread_of(writer);
    if (thread->stack_hashes[slot] && (!thread->stack_hashes[slot ^ 1] || writer->head & 8))
        slot ^= 1;
    uint32_t size = (uint32_t)(trace->count * sizeof *trace->addresses);
    struct heap_record *record;
    if (!heap_report_code(writer, trace->addresses, trace->count) ||
        !(record = agent_reserve(writer, sizeof *record + size)))
        return 0;
    *record = (struct heap_record){ heap_stamp(writer), trace->end, HEAP_STACK, slot, size };
    memcpy(record + 1, trace->addresses, size);
    agent_commit(writer, sizeof *record + size);
    thread->stack_hashes[slot] = hash;
    return slot;
}

// `hash` is the stack's fingerprint, or 0 if it has none.
static __attribute__((noinline)) uint32_t unwind_to_slot(struct agent_writer *writer,
                                                         const struct stack_registers *registers, uint64_t hash)
{
    struct heap_thread *thread = heap_thread_of(writer);
    struct stack_trace trace = { .addresses = thread->addresses, .capacity = thread->settings.max_depth };
    live_unwind_from(&thread->unwinder, thread->settings.by_frame_pointers, registers, &trace);
    if (!hash) {
        hash = fingerprint_add(thread->unloads, (uint64_t)trace.end << 32);
        for (size_t i = 0; i < trace.count; i++)
            hash = fingerprint_add(hash, trace.addresses[i]);
        hash = finish_hash(hash);
    }
    uint32_t slot = slot_of(thread, hash);
    return thread->stack_hashes[slot] == hash ? slot : report_stack(writer, &trace, hash, slot);
}

static __attribute__((noinline)) void forget_code(struct heap_thread *thread, uint32_t unloads)
{
    thread->unloads = unloads;
    thread->unwinder.unwinder.version++;
    thread->code_count = 0;
    memset(&thread->steps, 0, sizeof thread->steps);
}

void heap_report_with_stack(struct agent_writer *writer, const struct stack_registers *registers,
                            enum heap_record_kind kind, const void *address, uint64_t size, uint64_t stamp)
{
    struct heap_thread *thread = heap_thread_of(writer);
    uint32_t unloads = atomic_load_explicit(&heap_unloads, memory_order_acquire);
    if (UNLIKELY(unloads != thread->unloads))
        forget_code(thread, unloads);
    uint64_t hash = (uint64_t)unloads << 48;
    bool is_usual = !thread->settings.by_frame_pointers &&
                    fingerprint_take(&thread->steps, &thread->unwinder, registers, thread->settings.max_depth, &hash);
    hash = is_usual ? finish_hash(hash) : 0;
    uint32_t slot = slot_of(thread, hash);
    if (UNLIKELY(!hash || thread->stack_hashes[slot] != hash) && !(slot = unwind_to_slot(writer, registers, hash)))
        return;
    // The walk lies between the allocator and this stamp, which makes a fence needless for an allocation.
    if (!stamp)
        stamp = kind == HEAP_ALLOC ? agent_stamp(writer->counts_cycles) : heap_stamp(writer);
    heap_write(writer, kind, slot, address, size, stamp);
}
