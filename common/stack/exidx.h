// The exception tables of 32-bit ARM. They hold at a function's calls, but not in its prologue or epilogue.
#pragma once

#include "common/stack/rule.h"

enum {
    ARM_R7 = 7,
    ARM_FP = 11,
    ARM_SP = 13,
    ARM_LR = 14,
    ARM_PC = 15,
};

struct unwind_rule exidx_rule(const struct unwind_tables *tables, uint64_t address);
