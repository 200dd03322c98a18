// Evaluates the DWARF expressions of call frame information ahead of time, with only the pc known.
#pragma once

#include "common/stack/cursor.h"

// base + offset, or if `is_loaded`, the word at that address plus `addend`. A constant has no base.
struct expression_value {
    uint8_t base; // A register, or STACK_NO_REGISTER.
    bool is_loaded;
    uint64_t offset, addend;
};

// False if the result has no such form. Compilers' and libc's do: PLT stubs, realigned stacks and signal frames.
bool expression_evaluate(struct cursor code, enum stack_arch arch, uint64_t pc, struct expression_value *ret);
