// A hash map from one 64-bit number to another, usually an index into a vector. Zero is a valid empty map.
#pragma once

#include "common/hash.h"

struct map_entry {
    uint64_t key, value;
};

struct map {
    struct map_entry *entries; // `capacity` slots where key 0 means free, then one slot for the real key 0.
    size_t capacity;           // A power of two.
    size_t count;
    bool has_zero;
};

void map_deinit(struct map *map);
void map_clear(struct map *map);

// The value's address, valid until the next insertion or removal; NULL if the key is absent.
static inline uint64_t *map_find(const struct map *map, uint64_t key)
{
    if (!key)
        return map->has_zero ? &map->entries[map->capacity].value : NULL;
    if (!map->count)
        return NULL;
    for (size_t i = (size_t)hash_u64(key);; i++) {
        struct map_entry *entry = &map->entries[i & (map->capacity - 1)];
        if (entry->key == key)
            return &entry->value;
        if (!entry->key)
            return NULL;
    }
}

// Like map_find(), but adds an absent key with the value 0. NULL when memory runs out.
uint64_t *map_slot(struct map *map, uint64_t key);

// False when memory runs out.
bool map_put(struct map *map, uint64_t key, uint64_t value);

// False if the key was absent.
bool map_remove(struct map *map, uint64_t key);

// The entry after `previous`, or the first for NULL. The order differs from run to run.
struct map_entry *map_next(const struct map *map, const struct map_entry *previous);

#define MAP_EACH(entry, map) for (struct map_entry *entry = map_next(map, NULL); entry; entry = map_next(map, entry))
