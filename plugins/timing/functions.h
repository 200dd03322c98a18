// Names and defines the functions that programs call, from the ELF files of their modules.
#pragma once

#include <sonde/plugin.h>

#include "common/stack/elf_file.h"
#include "plugins/agent/hub.h"
#include "plugins/support/stack_table.h"
#include "plugins/timing/rings.h"

struct function_file {
    struct call_module description;
    int32_t pid;          // Without a build id, one process's file says nothing about another's.
    struct elf_file *elf; // NULL if it could not be read.
    uint32_t id;
    struct map frames; // From an offset to a frame of the same generation as `id`.
};

// Starts as zero.
struct function_files {
    VEC(struct function_file *) all;
    size_t footprint;
};

void function_files_deinit(struct function_files *files);

// Finds or adds it; `description` is untrusted. NULL if it makes no sense. Past a limit, all share one.
struct function_file *function_files_get(struct function_files *files, const struct sonde_host *host,
                                         const struct agent_process *process, const struct call_module *description);

uint32_t function_define(struct function_file *file, struct stack_table *table, uint32_t offset);

// The frame of the function at `offset` from the start of the module's code.
static inline uint32_t function_frame(struct function_file *file, struct stack_table *table, uint32_t offset)
{
    const uint64_t *frame = map_find(&file->frames, offset);
    if (LIKELY(frame && stack_id_is_valid(&table->frames, (uint32_t)*frame)))
        return (uint32_t)*frame;
    return function_define(file, table, offset);
}
