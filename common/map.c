#include "common/map.h"

void map_deinit(struct map *map)
{
    free(map->entries);
    *map = (struct map){ 0 };
}

void map_clear(struct map *map)
{
    if (map->count)
        memset(map->entries, 0, (map->capacity + 1) * sizeof *map->entries);
    map->count = 0;
    map->has_zero = false;
}

static struct map_entry *free_slot(struct map_entry *entries, size_t capacity, uint64_t key)
{
    if (!key)
        return &entries[capacity];
    size_t i = (size_t)hash_u64(key);
    while (entries[i & (capacity - 1)].key)
        i++;
    return &entries[i & (capacity - 1)];
}

static bool grow(struct map *map)
{
    size_t capacity = map->capacity ? 2 * map->capacity : 16;
    struct map_entry *entries = calloc(capacity + 1, sizeof *entries);
    if (!entries)
        return false;
    MAP_EACH(entry, map)
        *free_slot(entries, capacity, entry->key) = *entry;
    free(map->entries);
    map->entries = entries;
    map->capacity = capacity;
    return true;
}

uint64_t *map_slot(struct map *map, uint64_t key)
{
    uint64_t *value = map_find(map, key);
    if (value)
        return value;
    if (map->count >= map->capacity / 4 * 3 && !grow(map))
        return NULL;
    struct map_entry *entry = free_slot(map->entries, map->capacity, key);
    *entry = (struct map_entry){ .key = key };
    map->has_zero |= !key;
    map->count++;
    return &entry->value;
}

bool map_put(struct map *map, uint64_t key, uint64_t value)
{
    uint64_t *slot = map_slot(map, key);
    if (slot)
        *slot = value;
    return slot != NULL;
}

bool map_remove(struct map *map, uint64_t key)
{
    uint64_t *value = map_find(map, key);
    if (!value)
        return false;
    map->count--;
    if (!key) {
        map->has_zero = false;
        return true;
    }
    // Move up the entries whose search passed over this slot, so that no tombstone is needed.
    size_t mask = map->capacity - 1;
    size_t hole = (size_t)(CONTAINER_OF(value, struct map_entry, value) - map->entries);
    for (size_t i = (hole + 1) & mask; map->entries[i].key; i = (i + 1) & mask) {
        size_t home = (size_t)hash_u64(map->entries[i].key);
        if (((i - home) & mask) >= ((i - hole) & mask)) {
            map->entries[hole] = map->entries[i];
            hole = i;
        }
    }
    map->entries[hole].key = 0;
    return true;
}

struct map_entry *map_next(const struct map *map, const struct map_entry *previous)
{
    size_t i = previous ? (size_t)(previous - map->entries) + 1 : 0;
    for (; i < map->capacity; i++)
        if (map->entries[i].key)
            return &map->entries[i];
    return i == map->capacity && map->has_zero ? &map->entries[i] : NULL;
}
