// A set of addresses without locks, so that with sampling most calls of free() end after one load.
#include "plugins/heap/preload/thread.h"

enum {
    BUCKET_SIZE = 8,
    OVERFLOWED = 0x80, // In a count, for good: every address of this bucket may be a member.
};

_Atomic uint8_t chosen_counts[1 << CHOSEN_BUCKET_BITS];
static _Atomic uintptr_t members[1 << CHOSEN_BUCKET_BITS][BUCKET_SIZE];

static bool replace(size_t bucket, uintptr_t from, uintptr_t to)
{
    for (_Atomic uintptr_t *member = members[bucket]; member < members[bucket] + BUCKET_SIZE; member++) {
        uintptr_t expected = from;
        if (atomic_load_explicit(member, memory_order_relaxed) == from &&
            atomic_compare_exchange_strong(member, &expected, to))
            return true;
    }
    return false;
}

void chosen_add(const void *address)
{
    size_t bucket = chosen_bucket(address);
    if (replace(bucket, 0, (uintptr_t)address))
        atomic_fetch_add(&chosen_counts[bucket], 1);
    else
        atomic_fetch_or(&chosen_counts[bucket], OVERFLOWED);
}

bool chosen_remove(const void *address)
{
    size_t bucket = chosen_bucket(address);
    if (!replace(bucket, (uintptr_t)address, 0))
        return atomic_load(&chosen_counts[bucket]) & OVERFLOWED;
    atomic_fetch_sub(&chosen_counts[bucket], 1);
    return true;
}
