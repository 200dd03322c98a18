// The frames and threads of one process: what its addresses mean, and their definitions in the trace.
#pragma once

#include "common/stack/perf_map.h"
#include "plugins/heap/modules.h"
#include "plugins/heap/output.h"
#include "plugins/heap/settings.h"

// What all processes of a session share.
struct heap_session {
    const struct sonde_host *host;
    struct heap_options options;
    struct heap_modules modules;
    struct heap_output output;
    const struct agent_hub *hub;
    uint64_t footprint, max_footprint; // Of all ledgers.
};

// An id in the trace, and the generation in which it was last defined.
struct definition {
    uint32_t id, generation;
};

struct heap_frame {
    uint64_t address;
    struct heap_code *code;
    struct symbol symbol;
    uint64_t file_address;
    struct definition definition;
};

struct heap_names {
    struct heap_session *session;
    const struct agent_process *process;
    struct address_space space; // Of `struct heap_code`.
    VEC(struct heap_code *) code;
    struct heap_code *unknown_code;
    VEC(struct heap_frame) frames;
    struct map frames_by_key;
    struct map texts; // A hash of a symbol's or thread's name to its definition.
    struct perf_map scripts;
    int scripts_fd;
    off_t scripts_offset;
};

// A stack as indexes into `frames`.
struct heap_stack {
    uint32_t *frames;
    uint32_t count, end;
};

// False when memory runs out. Call heap_names_deinit() either way.
bool heap_names_init(struct heap_names *names, struct heap_session *session, const struct agent_process *process);
void heap_names_deinit(struct heap_names *names);

// A line that makes no sense, or finds no room, leaves its frames without names.
void heap_names_map(struct heap_names *names, struct bytes maps_line);

// Sets `count` and fills `frames`, which has room for all. False at the limit of memory.
bool heap_names_resolve(struct heap_names *names, struct bytes addresses, struct heap_stack *stack);

// These define what the present generation lacks, and give the id.
uint32_t heap_define_stack(struct heap_names *names, const struct heap_stack *stack, struct definition *definition);
uint32_t heap_define_thread(struct heap_names *names, int32_t tid, const char *name);
