// The memory that all sessions' buffers share: rings by their size, and definitions as they come and go.
#pragma once

#include <stdatomic.h>

#include "common/base.h"

struct pool {
    uint64_t limit;
    _Atomic uint64_t used;
};

static inline bool pool_is_full(const struct pool *pool)
{
    return pool && pool->used >= pool->limit;
}
