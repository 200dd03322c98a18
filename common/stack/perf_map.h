// The names that a JIT compiler gives its code in /tmp/perf-PID.map. Zero is a valid empty map.
#pragma once

#include "common/stack/address_space.h"

struct perf_map {
    struct address_space ranges; // A range's `offset` is how far into its function it starts, its `module` the name.
    VEC(char *) names;
    size_t name_bytes;
};

void perf_map_deinit(struct perf_map *map);

// Adds the whole lines of `text`, "START SIZE name" in hexadecimal, and gives how many bytes they took. A later line
// replaces what it overlaps. Malformed lines are skipped, and so is all beyond 64 MiB of names.
size_t perf_map_read(struct perf_map *map, struct bytes text);

// The name is NULL if no line covers the address. It is valid as long as the map.
struct symbol perf_map_find(const struct perf_map *map, uint64_t address);
