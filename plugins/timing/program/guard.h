// Lets a signal handler record while its thread is in the middle of an event: its events wait in a side buffer.
//
//     if (!guard_enter(&guard))
//         return guard_defer(&guard, parts, count);
//     stamp = ...;
//     guard_catch_up(&guard, replay);
//     write the event;
//     guard_leave(&guard, replay);
#pragma once

#include <stdatomic.h>

#include "plugins/agent/protocol.h"

// One for each thread and source.
struct guard {
    volatile uintptr_t owner; // The stack pointer of the event in progress, or 0.
    uint8_t *volatile deferred;
    uint32_t size, missed;
};

// The time is on both clocks, because a handler cannot ask which one the session uses.
struct deferred_event {
    uint64_t cycles; // 0 where a CPU may have no counter.
    uint64_t boottime;
    uint64_t size;
    uint8_t data[];
};

static inline uint64_t deferred_stamp(const struct deferred_event *event, bool counts_cycles)
{
    return !counts_cycles ? event->boottime : event->cycles ? event->cycles : agent_stamp(true);
}

// Gets each deferred event, and then NULL with the number of those that found no room, if there were any.
typedef void guard_replay_fn(const struct deferred_event *event, uint32_t missed);

// Whether code at `here` runs in a handler that interrupted the owner. If not, a handler has jumped out of it.
bool guard_is_interrupted(const struct guard *guard, uintptr_t here);

void guard_defer(struct guard *guard, const struct bytes *parts, size_t count);
void guard_replay(struct guard *guard, guard_replay_fn *replay);

#define ALWAYS_INLINE static inline __attribute__((always_inline))

// The stack pointer of whoever called the function that this is used in.
#define CALLER_STACK() ((uintptr_t)__builtin_dwarf_cfa())

ALWAYS_INLINE bool guard_enter(struct guard *guard)
{
    if (UNLIKELY(guard->owner) && guard_is_interrupted(guard, CALLER_STACK()))
        return false;
    guard->owner = CALLER_STACK();
    atomic_signal_fence(memory_order_seq_cst);
    return true;
}

ALWAYS_INLINE void guard_catch_up(struct guard *guard, guard_replay_fn *replay)
{
    if (UNLIKELY(guard->deferred))
        guard_replay(guard, replay);
}

ALWAYS_INLINE void guard_leave(struct guard *guard, guard_replay_fn *replay)
{
    atomic_signal_fence(memory_order_seq_cst);
    guard->owner = 0;
    guard_catch_up(guard, replay);
}
