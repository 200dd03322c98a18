#include "plugins/heap/blocks.h"

enum {
    FIRST_BITS = 10,
    SPARSE_BITS = 15, // Small tables are kept nearly empty: a collision costs more than a cache line there.
    MAX_BITS = sizeof(void *) > 4 ? 25 : 22,
};

void blocks_deinit(struct blocks *blocks)
{
    free(blocks->entries);
    *blocks = (struct blocks){ 0 };
}

bool blocks_grow(struct blocks *blocks)
{
    unsigned bits = blocks->entries ? 64 - blocks->shift + 1 : FIRST_BITS;
    size_t capacity = (size_t)1 << bits;
    struct blocks grown = {
        .entries = bits <= MAX_BITS ? calloc(capacity, sizeof(struct block)) : NULL,
        .mask = capacity - 1,
        .count = blocks->count,
        .limit = bits < SPARSE_BITS ? capacity / 16 : capacity / 8 * 5,
        .multiplier = hash_u64(bits) | 1,
        .shift = 64 - bits,
    };
    if (!grown.entries)
        return false;
    for (size_t i = 0; blocks->entries && i <= blocks->mask; i++)
        if (blocks->entries[i].address)
            *blocks_find(&grown, blocks->entries[i].address) = blocks->entries[i];
    free(blocks->entries);
    *blocks = grown;
    return true;
}
