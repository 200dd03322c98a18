// The files that a perf.data names. It has only their paths, so they are looked for on this machine, and used only if
// they are the ones that ran.
#pragma once

#include "client/analysis/input/perf/header.h"
#include "client/analysis/symbols/debug_search.h"
#include "common/stack/perf_map.h"

// What a mapping's record says.
struct binary_identity {
    enum module_kind kind;
    string_id path, build_id;
    uint64_t inode, generation; // 0 if unknown.
    uint32_t pid;               // Of generated code.
};

struct binary {
    struct binary_identity identity;
    bool loaded;
    row_id module;
    struct elf_file *elf, *debug; // Either may be NULL.
    const struct hiperf_file *hiperf;
    struct perf_map generated;
};

// Starts as zero, but for `header`.
struct binaries {
    struct perf_header *header;
    VEC(struct binary *) all;
    struct map by_identity;
    struct debug_search search;
    size_t missing;

    string_id anchor; // A kernel symbol and its address at the time, since every boot moves the kernel.
    uint64_t anchor_address, kernel_slide;
    struct symbol_table kernel;
    bool kernel_loaded;
};

void binaries_deinit(struct binaries *binaries);

// Finds or adds it, without reading anything yet. NULL without memory.
struct binary *binaries_get(struct binaries *binaries, const struct binary_identity *identity);

// A mapping_file_fn. The mapping's module is a struct binary.
const struct elf_file *binaries_file_of(void *binaries, const struct mapping *mapping);

// The trace's location for an address in a mapping.
row_id binaries_locate(struct binaries *binaries, const struct mapping *mapping, uint64_t ip);
