#include "common/stack/perf_map.h"

#include "common/procfs.h"

#define MAX_NAME_BYTES (64 * MIB)

enum {
    MAX_NAME = 1024,
    // What a line costs beside its name, so that short lines are bounded too.
    LINE_COST = 128,
};

void perf_map_deinit(struct perf_map *map)
{
    VEC_EACH(name, &map->names)
        free(*name);
    vec_deinit(&map->names);
    address_space_deinit(&map->ranges);
    map->name_bytes = 0;
}

static void read_line(struct perf_map *map, struct bytes line)
{
    uint64_t start, size;
    if (!proc_next_hex(&line, &start) || !proc_next_hex(&line, &size) || line.size < 2 || line.data[0] != ' ')
        return;
    size_t length = MIN(line.size - 1, MAX_NAME);
    AUTO_FREE char *name = strndup((const char *)line.data + 1, length);
    if (!name || !vec_reserve(&map->names, 1) ||
        !address_space_map(&map->ranges, (struct mapping){ start, start + size, 0, name }))
        return;
    map->names.items[map->names.count++] = TAKE(name);
    map->name_bytes += length + LINE_COST;
}

size_t perf_map_read(struct perf_map *map, struct bytes text)
{
    const uint8_t *last = text.size ? memrchr(text.data, '\n', text.size) : NULL;
    size_t whole = last ? (size_t)(last + 1 - text.data) : 0;
    text.size = whole;
    for (struct bytes line; map->name_bytes < MAX_NAME_BYTES && proc_next_line(&text, &line);)
        read_line(map, line);
    return whole;
}

struct symbol perf_map_find(const struct perf_map *map, uint64_t address)
{
    const struct mapping *range = address_space_find(&map->ranges, address);
    return range ? (struct symbol){ range->module, range->start - range->offset } : (struct symbol){ NULL, address };
}
