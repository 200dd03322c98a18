// Keeps the resident size near what is in use. Left alone, glibc raises its thresholds to the largest block that it has
// seen, and each of its arenas then keeps the symbol tables of some past session: hundreds of megabytes in all.
#pragma once

#include <malloc.h>

#include "common/base.h"

static inline void memory_tune(void)
{
#ifdef __GLIBC__
    // Above the size of a batch, so that streaming makes no system call for memory.
    mallopt(M_MMAP_THRESHOLD, (int)MIB);
    mallopt(M_TRIM_THRESHOLD, (int)MIB);
    // Only the first arena can be trimmed at its top. Hot paths do not allocate, so threads can share it.
    mallopt(M_ARENA_MAX, 1);
    // Where another allocator stands in, glibc's is first set up by a trim, which two threads must not do at once.
    malloc_trim(MIB);
#endif
}

// Returns free pages to the kernel. It may take milliseconds, so it is not for the loop's thread.
static inline void memory_give_back(void)
{
#ifdef __GLIBC__
    malloc_trim(MIB);
#endif
}
