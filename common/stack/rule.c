#include "common/stack/rule.h"

#include "common/stack/arm_path.h"
#include "common/stack/cfi.h"

enum {
    // An entry point without tables makes its calls within this many bytes: libc's _start, and the dynamic linker's.
    ENTRY_BYTES = 96,
    ARM_ENTRY_BYTES = 52,
    // From the stack pointer to x0 in arm64's signal frame. The sp and the pc follow x30.
    ARM64_SIGNAL_REGISTERS = 312,
};

// mov x8, #__NR_rt_sigreturn; svc #0
#define ARM64_SIGNAL_RETURN UINT64_C(0xd4000001d2801168)

// Before a function's first instruction.
static struct unwind_rule rule_at_call(enum stack_arch arch)
{
    struct stack_abi abi = stack_abi_of(arch);
    struct unwind_rule rule = { .kind = UNWIND_DIRECT, .base = abi.sp, .return_register = abi.link };
    if (abi.link == STACK_NO_REGISTER) {
        rule.cfa_offset = abi.word_size;
        rule.return_offset = -abi.word_size;
        rule.flags = UNWIND_RETURN_SAVED;
    }
    return rule;
}

static bool is_arm64_signal_return(const struct unwind_tables *tables, uint64_t address, enum unwind_place place)
{
    struct cursor code = cursor_at(&tables->code, address + (place == UNWIND_IN_CALL));
    return tables->arch == STACK_ARCH_ARM64 && cursor_uint(&code, 8) == ARM64_SIGNAL_RETURN;
}

// The kernel's trampoline has no tables, or ones that skip the interrupted function.
static const struct unwind_rule arm64_signal_rule = {
    .kind = UNWIND_INDIRECT,
    .base = 31,
    .spare_offset = ARM64_SIGNAL_REGISTERS + 19 * 8,
    .fp_offset = ARM64_SIGNAL_REGISTERS + 29 * 8,
    .cfa_offset = ARM64_SIGNAL_REGISTERS + 31 * 8,
    .return_offset = ARM64_SIGNAL_REGISTERS + 32 * 8,
    .flags = UNWIND_RETURN_SAVED | UNWIND_FP_SAVED | UNWIND_SPARE_SAVED | UNWIND_RETURN_AT_BASE | UNWIND_FP_AT_BASE |
             UNWIND_SPARE_AT_BASE | UNWIND_SIGNAL,
};

struct unwind_rule unwind_rule_find(const struct unwind_tables *tables, uint64_t address, enum unwind_place place)
{
    struct fde fde;
    if (is_arm64_signal_return(tables, address, place))
        return arm64_signal_rule;
    if (eh_frame_find(tables, address, &fde))
        return cfi_rule(tables, &fde, address);
    if (place == UNWIND_INTERRUPTED && address >= tables->plt_start && address < tables->plt_end)
        return rule_at_call(tables->arch);

    bool is_arm = tables->arch == STACK_ARCH_ARM;
    if (tables->entry && address - (tables->entry & ~UINT64_C(1)) < (is_arm ? ARM_ENTRY_BYTES : ENTRY_BYTES))
        return (struct unwind_rule){ .kind = UNWIND_OUTERMOST };
    return is_arm ? arm_path_rule(tables, address, place) : (struct unwind_rule){ .kind = UNWIND_NO_RULE };
}

bool unwind_function_start(const struct unwind_tables *tables, uint64_t address, uint64_t *start)
{
    struct fde fde;
    if (!eh_frame_find(tables, address, &fde))
        return false;
    *start = fde.start;
    return true;
}
