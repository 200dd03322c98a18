// Reads 32-bit ARM and Thumb instructions, as far as they move the stack pointer or the pc.
#pragma once

#include "common/stack/cursor.h"

struct arm_instruction {
    enum {
        ARM_OTHER,
        ARM_UNKNOWN, // It jumps in a way that cannot be followed, or it is no instruction.
        ARM_PUSH,    // `registers`, which take `value` bytes.
        ARM_POP,     // The same.
        ARM_ADD,     // `to` = `from` + `value`
        ARM_LOSE_SP, // It sets the sp to what only the running program knows, as alloca() does.
        ARM_CALL,
        ARM_JUMP,          // To `value`.
        ARM_BRANCH,        // The same, on a condition.
        ARM_JUMP_REGISTER, // To `from`.
    } kind;
    uint32_t registers, value;
    unsigned to, from;
};

struct arm_instruction arm_code_next(struct cursor *code, bool is_thumb);

// A guess, since a perf sample does not say.
bool arm_code_is_thumb(const struct unwind_section *code, uint64_t address);
