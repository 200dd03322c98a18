// A program or library as one process has it mapped, opened to look for names in it.
#pragma once

#include "common/stack/elf_symbols.h"
#include "plugins/perf/modules.h"
#include "proto/timing.pb-c.h"

struct binary {
    const struct module *module;
    const struct elf_file *file;
    int fd;
    Elf *elf;
    uint64_t bias;                 // An address in the process, less that in the file.
    uint64_t code_start, code_end; // File addresses of the mapped segment,
    uint64_t code_offset;          // and where it starts in the file.
};

#define BINARY_INIT                                                                                                    \
    {                                                                                                                  \
        .fd = -1                                                                                                       \
    }

// False if the mapping is not of an ELF file that the process may read.
bool binary_open(struct binary *binary, struct modules *modules, struct process *process,
                 const struct mapping *mapping);
void binary_deinit(struct binary *binary);

static inline uint64_t binary_offset_of(const struct binary *binary, uint64_t code_address)
{
    return code_address - binary->code_start + binary->code_offset;
}

// Whether it is C++, Rust or the like, as far as the file shows.
bool binary_has_exceptions(const struct binary *binary);

// The address that each of its C++ `catch` blocks calls first, or 0.
uint64_t binary_find_catch(const struct binary *binary);

// Whether the LIB of "LIB:SYMBOL" means this file: "c", "libc", "libc.so.6", a path or a pattern.
bool binary_is_named(const char *path, const char *request);

struct binary_query {
    const char *symbol; // A pattern.
    uint32_t request;
    Pb__KnownSymbol *const *known;
    size_t known_count;
    struct sonde_error *(*take)(void *context, const struct elf_definition *definition);
    void *context;
};

// Hands over what matches: first what the host knows of this build, then the file's own symbols.
struct sonde_error *binary_find(const struct binary *binary, const struct binary_query *query);
