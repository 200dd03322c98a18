// Walks a stack, live or copied, by cached rules. With arch.h, rule.h and live.h it is the library sonde-unwind, which
// needs libc alone, never allocates and takes no lock of its own.
#pragma once

#include "common/stack/rule.h"

// The values are those of StackEnd in stack.proto.
enum stack_end {
    STACK_END_UNKNOWN,
    STACK_END_COMPLETE,
    STACK_END_TRUNCATED,
    STACK_END_DEPTH_LIMIT,
    STACK_END_NO_UNWIND_INFO,
    STACK_END_BAD_FRAME,
};

// The only memory that a walk reads: `size` bytes at `data`, which the program has at `address`.
struct stack_memory {
    const uint8_t *data;
    size_t size;
    uint64_t address;
};

struct unwind_cache_entry {
    uint64_t key;
    uint32_t version;
    struct unwind_rule rule;
};

// For one thread at a time.
struct unwinder {
    enum stack_arch arch;
    struct unwind_cache_entry *cache; // Zeroed memory of the caller's.
    size_t cache_size;                // In entries: a power of two, at least 2.
    // Names the mappings that are in force, and is never 0. Rules that were cached under another version are not used.
    uint32_t version;
    // arm64: no code lies above this address, so higher bits are a signature. 0 stands for 48 bits.
    uint64_t highest_code;
    // Gives the rule for an address of the program that is not in the cache.
    struct unwind_rule (*find_rule)(void *context, uint64_t address, enum unwind_place place);
    void *context;
};

struct stack_trace {
    // Innermost first: the pc, then each return address less one, so that every one lies in the instruction to blame.
    uint64_t *addresses;
    size_t capacity; // At least 1.
    size_t count;
    enum stack_end end;
};

// Sets `count`, which is at least 1, and `end`.
void unwind_stack(const struct unwinder *unwinder, const struct stack_registers *registers,
                  const struct stack_memory *memory, struct stack_trace *trace);

// The same by frame pointers alone, without the cache or any rule.
void unwind_frame_pointers(const struct unwinder *unwinder, const struct stack_registers *registers,
                           const struct stack_memory *memory, struct stack_trace *trace);
