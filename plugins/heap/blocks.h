// The live blocks of one process, by address. Zero is a valid empty table.
//
// Unlike struct map it keeps whole entries in place, so that an event touches one cache line.
#pragma once

#include "common/hash.h"

struct block {
    uint64_t address; // 0: a free entry.
    uint64_t stamp;
    uint64_t held_since; // When pairs are matched: its time, until it is reported. Otherwise 0.
    uint64_t size : 40, site : 24;
};

struct blocks {
    struct block *entries;
    size_t mask, count, limit;
    uint64_t multiplier;
    unsigned shift;
};

void blocks_deinit(struct blocks *blocks);

// False at the limit of memory.
bool blocks_grow(struct blocks *blocks);

static inline size_t blocks_home(const struct blocks *blocks, uint64_t address)
{
    return (size_t)((address ^ address >> 17) * blocks->multiplier >> blocks->shift);
}

// The entry of `address`, or the free one where it belongs. The table must have grown once.
static inline struct block *blocks_find(const struct blocks *blocks, uint64_t address)
{
    size_t i = blocks_home(blocks, address);
    while (blocks->entries[i].address != address && blocks->entries[i].address)
        i = (i + 1) & blocks->mask;
    return &blocks->entries[i];
}

// Moves later entries up, so that there are no tombstones.
static inline void blocks_remove(struct blocks *blocks, struct block *block)
{
    size_t hole = (size_t)(block - blocks->entries), mask = blocks->mask;
    for (size_t i = (hole + 1) & mask; blocks->entries[i].address; i = (i + 1) & mask) {
        if (((i - blocks_home(blocks, blocks->entries[i].address)) & mask) >= ((i - hole) & mask)) {
            blocks->entries[hole] = blocks->entries[i];
            hole = i;
        }
    }
    blocks->entries[hole].address = 0;
    blocks->count--;
}
