// The ELF files that a session's processes have mapped, read once each. Zero is a valid empty set.
#pragma once

#include "common/map.h"
#include "common/stack/elf_file.h"
#include "plugins/agent/hub.h"

// One line of /proc/PID/maps.
struct maps_line {
    uint64_t start, end, offset, inode;
    struct bytes path; // Without " (deleted)".
};

bool maps_line_parse(struct bytes text, struct maps_line *ret);

struct heap_module {
    struct elf_file *file;
    // For offline_symbolization: the file's own symbol table. Empty if it would not fit a record.
    struct buf symbols, strings;
    uint32_t symbol_size;
};

struct heap_modules {
    bool keeps_tables;
    struct map by_identity;
    size_t footprint;
};

void heap_modules_deinit(struct heap_modules *modules);

// NULL unless the very file that is mapped can be read, with the rights of the process.
const struct heap_module *heap_modules_get(struct heap_modules *modules, const struct agent_process *process,
                                           const struct maps_line *line);

// The perf map of a process, or -1.
int heap_open_perf_map(const struct agent_process *process);
