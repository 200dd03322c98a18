// The executable mappings of one process at one moment. Zero is a valid empty space.
//
// Apply a process's mmap, fork and exec events in the order of time, between its samples, and each sample sees the
// mappings of its time. The kernel reports no munmap: a mapping lasts until another one covers it.
#pragma once

#include "common/stack/elf_file.h"
#include "common/stack/unwind.h"

struct mapping {
    uint64_t start, end;
    uint64_t offset; // Of `start`, in the file.
    void *module;    // The caller's own record of what is mapped.
};

struct address_space {
    VEC(struct mapping) mappings; // In rising order, without overlaps.
    uint32_t version;             // New with every change, and shared only by copies. For keys of caches.
};

// Also for an exec: the space is empty and usable afterwards.
void address_space_deinit(struct address_space *space);

// Replaces whatever lay in that range. These two give false when memory runs out.
bool address_space_map(struct address_space *space, struct mapping mapping);
bool address_space_copy(struct address_space *to, const struct address_space *from);

// NULL if there is none. Valid until the next change.
const struct mapping *address_space_find(const struct address_space *space, uint64_t address);

// The file address of a process's `address`, which lies in `mapping` of `file`.
static inline bool mapping_file_address(const struct mapping *mapping, const struct elf_file *file, uint64_t address,
                                        uint64_t *ret)
{
    return elf_file_address_of(file, address - mapping->start + mapping->offset, ret);
}

// Unwinds the stack copies of any number of processes, with one cache of rules.
struct space_unwinder;

// Gives the file behind a mapping, loading it if need be. NULL for anonymous memory or a file that cannot be had.
typedef const struct elf_file *mapping_file_fn(void *context, const struct mapping *mapping);

// NULL when memory runs out.
struct space_unwinder *space_unwinder_create(mapping_file_fn *file_of, void *context);
void space_unwinder_destroy(struct space_unwinder *unwinder);
DEFINE_AUTO(space_unwinder)

// Like unwind_stack(). For a perf sample, `stack` is its dyn_size bytes of stack, and their address is its sp.
void space_unwinder_walk(struct space_unwinder *unwinder, const struct address_space *space, enum stack_arch arch,
                         const struct stack_registers *registers, struct bytes stack, struct stack_trace *trace);

// The index of the first mapping that ends above `address`; the count if there is none.
size_t address_space_first_above(const struct address_space *space, uint64_t address);
