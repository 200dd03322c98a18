// Unwinds the calling thread's own stack, with the tables of the modules that are loaded.
//
// Once its rules are cached, a walk makes no call at all. Nothing here allocates or changes errno, and with
// glibc 2.35 or later nothing takes a lock; elsewhere a rule that is not cached takes the one of dl_iterate_phdr().
//
//     static __thread struct live_unwinder live; // After live_unwinder_init(), with a cache of its own.
//     struct stack_trace trace = { .addresses = addresses, .capacity = COUNT_OF(addresses) };
//     live_unwind(&live, false, &trace);
#pragma once

#include "common/stack/unwind.h"

struct live_unwinder {
    struct unwinder unwinder;         // Raise its `version` after a dlclose().
    uintptr_t stack_start, stack_end; // The mapping that the stack was last found in.
};

// `cache` is as in struct unwinder. 2048 entries suit most programs.
void live_unwinder_init(struct live_unwinder *live, struct unwind_cache_entry *cache, size_t cache_size);

// For live_unwind().
void live_unwind_from(struct live_unwinder *live, bool frame_pointers, const struct stack_registers *registers,
                      struct stack_trace *trace);

// Where the function that this is inlined into stands. They are good for a walk until it returns.
static inline __attribute__((always_inline)) void live_registers(struct stack_registers *registers)
{
    struct stack_abi abi = stack_abi_of(STACK_ARCH_NATIVE);
    uintptr_t words[4] = { 0 }; // The pc, sp, fp and spare register, all at one instruction.
#if defined(__x86_64__)
    __asm__ volatile("lea 0(%%rip), %%rax; mov %%rax, (%1); mov %%rsp, 8(%1); mov %%rbp, 16(%1); mov %%rbx, 24(%1)"
                     : "=m"(words)
                     : "r"(words)
                     : "rax");
#elif defined(__aarch64__)
    __asm__ volatile("adr x16, .; mov x17, sp; stp x16, x17, [%1]; stp x29, x19, [%1, #16]"
                     : "=m"(words)
                     : "r"(words)
                     : "x16", "x17");
#elif defined(__arm__)
    __asm__ volatile("mov r12, pc; str r12, [%1]; str sp, [%1, #4]; str r11, [%1, #8]; str r7, [%1, #12]"
                     : "=m"(words)
                     : "r"(words)
                     : "r12");
#endif
    registers->pc = words[0];
    registers->known = 1u << abi.sp | 1u << abi.fp | 1u << abi.spare;
    registers->values[abi.sp] = words[1];
    registers->values[abi.fp] = words[2];
    registers->values[abi.spare] = words[3];
}

// The first address lies in the function that this is inlined into.
static inline __attribute__((always_inline)) void live_unwind(struct live_unwinder *live, bool frame_pointers,
                                                              struct stack_trace *trace)
{
    struct stack_registers registers;
    live_registers(&registers);
    live_unwind_from(live, frame_pointers, &registers, trace);
}

// The tables of the loaded module around `address`; a file address is `address - bias`. False if there is none.
bool live_tables_find(uintptr_t address, struct unwind_tables *tables, uintptr_t *bias);
