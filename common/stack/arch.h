// The machines whose stacks can be unwound, and their registers. All are little-endian.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum stack_arch {
    STACK_ARCH_UNKNOWN,
    STACK_ARCH_X86_64,
    STACK_ARCH_ARM64,
    STACK_ARCH_ARM,
};

#if defined(__x86_64__)
#define STACK_ARCH_NATIVE STACK_ARCH_X86_64
#elif defined(__aarch64__)
#define STACK_ARCH_NATIVE STACK_ARCH_ARM64
#elif defined(__arm__)
#define STACK_ARCH_NATIVE STACK_ARCH_ARM
#else
#define STACK_ARCH_NATIVE STACK_ARCH_UNKNOWN
#endif

enum {
    STACK_REGISTER_COUNT = 32,
    STACK_NO_REGISTER = 0xff,
};

// The DWARF numbers of the registers that are followed from frame to frame.
struct stack_abi {
    uint8_t word_size;
    uint8_t sp, fp;
    uint8_t spare; // The other one that frames are based on: rbx, x19, or Thumb's r7.
    uint8_t link;  // STACK_NO_REGISTER where a call pushes its return address.
};

static inline struct stack_abi stack_abi_of(enum stack_arch arch)
{
    if (arch == STACK_ARCH_ARM64)
        return (struct stack_abi){ .word_size = 8, .sp = 31, .fp = 29, .spare = 19, .link = 30 };
    if (arch == STACK_ARCH_ARM)
        return (struct stack_abi){ .word_size = 4, .sp = 13, .fp = 11, .spare = 7, .link = 14 };
    return (struct stack_abi){ .word_size = 8, .sp = 7, .fp = 6, .spare = 3, .link = STACK_NO_REGISTER };
}

// Where a thread stands.
struct stack_registers {
    uint64_t pc;
    uint32_t known;                        // Bit N is set if values[N] is. The stack pointer must be.
    uint64_t values[STACK_REGISTER_COUNT]; // By DWARF number.
};

// From `uname -m`, and from an ELF header's e_machine.
enum stack_arch stack_arch_from_name(const char *machine);
enum stack_arch stack_arch_from_elf(unsigned machine);

// What to put in perf_event_attr.sample_regs_user on a kernel of this kind.
uint64_t stack_perf_register_mask(enum stack_arch kernel);

// Reads a sample's user registers: 8 bytes at `values`, aligned or not, for each bit of `mask`. `is_32_bit` is its ABI.
// Gives the architecture of the sampled program; UNKNOWN if that is none of ours, or the pc or the sp is missing.
enum stack_arch stack_registers_from_perf(enum stack_arch kernel, bool is_32_bit, uint64_t mask, const void *values,
                                          struct stack_registers *ret);
