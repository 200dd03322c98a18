#include "common/stack/arch.h"

#include <elf.h>
#include <string.h>

enum {
    PC = 0xfe,
    SKIP = STACK_NO_REGISTER,
    ARM_PC = 15,
};

// perf's numbers to DWARF's.
static const uint8_t x86_64_from_perf[] = { 0,    3,    2,    1,    4, 5, 6,  7,  PC, SKIP, SKIP, SKIP,
                                            SKIP, SKIP, SKIP, SKIP, 8, 9, 10, 11, 12, 13,   14,   15 };

enum stack_arch stack_arch_from_name(const char *machine)
{
    if (strcmp(machine, "x86_64") == 0)
        return STACK_ARCH_X86_64;
    if (strcmp(machine, "aarch64") == 0 || strcmp(machine, "arm64") == 0)
        return STACK_ARCH_ARM64;
    return strncmp(machine, "arm", 3) == 0 ? STACK_ARCH_ARM : STACK_ARCH_UNKNOWN;
}

enum stack_arch stack_arch_from_elf(unsigned machine)
{
    switch (machine) {
    case EM_X86_64:
        return STACK_ARCH_X86_64;
    case EM_AARCH64:
        return STACK_ARCH_ARM64;
    case EM_ARM:
        return STACK_ARCH_ARM;
    default:
        return STACK_ARCH_UNKNOWN;
    }
}

uint64_t stack_perf_register_mask(enum stack_arch kernel)
{
    static const uint64_t masks[] = {
        [STACK_ARCH_X86_64] = 0xff01ff, // All but the flags and the segments.
        [STACK_ARCH_ARM64] = 0x1ffffffff,
        [STACK_ARCH_ARM] = 0xffff,
    };
    return masks[kernel];
}

static unsigned dwarf_number(enum stack_arch kernel, enum stack_arch program, unsigned perf_number)
{
    if (kernel == STACK_ARCH_X86_64)
        return perf_number < sizeof x86_64_from_perf ? x86_64_from_perf[perf_number] : SKIP;
    if (perf_number == (kernel == STACK_ARCH_ARM ? ARM_PC : 32))
        return PC;
    return perf_number < (program == STACK_ARCH_ARM ? ARM_PC : 32) ? perf_number : SKIP;
}

enum stack_arch stack_registers_from_perf(enum stack_arch kernel, bool is_32_bit, uint64_t mask, const void *values,
                                          struct stack_registers *ret)
{
    if (kernel == STACK_ARCH_UNKNOWN || (kernel == STACK_ARCH_X86_64 && is_32_bit))
        return STACK_ARCH_UNKNOWN;
    enum stack_arch program = is_32_bit ? STACK_ARCH_ARM : kernel;
    bool has_pc = false;
    ret->known = 0;
    for (const uint8_t *next = values; mask; mask &= mask - 1, next += sizeof(uint64_t)) {
        uint64_t value;
        memcpy(&value, next, sizeof value);
        if (program == STACK_ARCH_ARM)
            value &= UINT32_MAX;
        unsigned number = dwarf_number(kernel, program, (unsigned)__builtin_ctzll(mask));
        if (number == PC) {
            ret->pc = value;
            has_pc = true;
        } else if (number != SKIP) {
            ret->values[number] = value;
            ret->known |= 1u << number;
        }
    }
    return has_pc && ret->known >> stack_abi_of(program).sp & 1 ? program : STACK_ARCH_UNKNOWN;
}
