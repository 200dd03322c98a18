#include "common/stack/arm_code.h"

#include <stdlib.h>

#include "common/stack/exidx.h"

#define INSTRUCTION(...) ((struct arm_instruction){ __VA_ARGS__ })

static struct arm_instruction add(unsigned to, unsigned from, uint32_t value)
{
    return INSTRUCTION(ARM_ADD, .to = to, .from = from, .value = value);
}

static struct arm_instruction transfer(bool is_pop, uint32_t registers)
{
    return INSTRUCTION(is_pop ? ARM_POP : ARM_PUSH, registers, 4 * (uint32_t)__builtin_popcount(registers));
}

static struct arm_instruction jump(bool is_conditional, uint32_t pc, uint32_t distance, unsigned bits)
{
    return INSTRUCTION(is_conditional ? ARM_BRANCH : ARM_JUMP, .value = pc + (uint32_t)sign_extend(distance, bits));
}

static struct arm_instruction writes(unsigned number)
{
    return INSTRUCTION(number == ARM_SP ? ARM_LOSE_SP : number == ARM_PC ? ARM_UNKNOWN : ARM_OTHER);
}

static uint32_t rotate_right(uint32_t value, unsigned bits)
{
    return value >> bits | value << (-bits & 31);
}

static uint32_t expand_thumb_constant(uint32_t field)
{
    static const uint32_t patterns[] = { 1, 0x00010001, 0x01000100, 0x01010101 };
    return field < 0x400 ? (field & 0xff) * patterns[field >> 8] : rotate_right(0x80 | (field & 0x7f), field >> 7);
}

static struct arm_instruction decode_narrow(uint32_t op, uint32_t pc)
{
    if ((op & 0xf600) == 0xb400) // push and pop
        return transfer(op & 0x800, (op & 0xff) | (op & 0x100) << (op & 0x800 ? 7 : 6));
    if ((op & 0xff00) == 0xb000)
        return add(ARM_SP, ARM_SP, op & 0x80 ? -((op & 0x7f) * 4) : (op & 0x7f) * 4);
    if ((op & 0xf800) == 0xa800)
        return add(op >> 8 & 7, ARM_SP, (op & 0xff) * 4);
    if ((op & 0xf800) == 0x3000)
        return add(op >> 8 & 7, op >> 8 & 7, op & 0xff);
    if ((op & 0xff00) == 0x4600) // mov
        return add((op >> 4 & 8) | (op & 7), op >> 3 & 0xf, 0);
    if ((op & 0xff00) == 0x4400) // add of a register
        return writes((op >> 4 & 8) | (op & 7));
    if ((op & 0xff00) == 0x4700) // bx and blx
        return INSTRUCTION(op & 0x80 ? ARM_CALL : ARM_JUMP_REGISTER, .from = op >> 3 & 0xf);
    if ((op & 0xf500) == 0xb100) // cbz and cbnz
        return jump(true, pc, (op >> 3 & 0x40) | (op >> 2 & 0x3e), 8);
    if ((op & 0xf000) == 0xd000 && op < 0xde00)
        return jump(true, pc, (op & 0xff) << 1, 9);
    if ((op & 0xf800) == 0xe000)
        return jump(false, pc, (op & 0x7ff) << 1, 12);
    return INSTRUCTION((op & 0xff00) == 0xde00 ? ARM_UNKNOWN : ARM_OTHER);
}

static struct arm_instruction decode_wide_branch(uint32_t op, uint32_t pc)
{
    uint32_t sign = op >> 26 & 1, j1 = op >> 13 & 1, j2 = op >> 11 & 1, low = (op & 0x7ff) << 1;
    if (op & 0x4000)
        return INSTRUCTION(ARM_CALL);
    if (op & 0x1000)
        return jump(false, pc, sign << 24 | (j1 == sign) << 23 | (j2 == sign) << 22 | (op >> 4 & 0x3ff000) | low, 25);
    if ((op >> 23 & 7) == 7) // Hints and barriers.
        return INSTRUCTION(ARM_OTHER);
    return jump(true, pc, sign << 20 | j2 << 19 | j1 << 18 | (op >> 4 & 0x3f000) | low, 21);
}

// ARM and Thumb encode these alike, if the condition is "always".
static bool decode_multiple(uint32_t op, struct arm_instruction *ret)
{
    if (op >> 16 == 0xe92d || op >> 16 == 0xe8bd)
        *ret = transfer(op >> 16 == 0xe8bd, op & 0xffff);
    else if ((op & 0xffbf0e00) == 0xed2d0a00) // vpush
        *ret = add(ARM_SP, ARM_SP, -((op & 0xff) * 4));
    else if ((op & 0xffbf0e00) == 0xecbd0a00) // vpop
        *ret = add(ARM_SP, ARM_SP, (op & 0xff) * 4);
    else
        return false;
    return true;
}

static struct arm_instruction decode_wide(uint32_t op, uint32_t pc)
{
    struct arm_instruction multiple;
    unsigned to = op >> 8 & 0xf, from = op >> 16 & 0xf, moved = op >> 12 & 0xf;
    uint32_t field = (op >> 15 & 0x800) | (op >> 4 & 0x700) | (op & 0xff);
    if (decode_multiple(op, &multiple))
        return multiple;
    if ((op & 0xffff0f00) == 0xf84d0d00 || (op & 0xffff0f00) == 0xf85d0b00) // str rN, [sp, #-n]! and its ldr
        return INSTRUCTION(op & 0x100000 ? ARM_POP : ARM_PUSH, 1u << moved, op & 0xff);
    if (op >> 16 == 0xe96d || op >> 16 == 0xe8fd) // The same for two.
        return INSTRUCTION(op & 0x100000 ? ARM_POP : ARM_PUSH, 1u << moved | 1u << to, (op & 0xff) * 4);
    if ((op & 0xf8008000) == 0xf0008000)
        return decode_wide_branch(op, pc);
    if (to != ARM_PC && ((op & 0xfbe08000) == 0xf1000000 || (op & 0xfbe08000) == 0xf1a00000))
        return add(to, from, op & 0x800000 ? -expand_thumb_constant(field) : expand_thumb_constant(field));
    if ((op & 0xfbf08000) == 0xf2000000 || (op & 0xfbf08000) == 0xf2a00000) // addw and subw
        return add(to, from, op & 0x800000 ? -field : field);
    if ((op & 0xfe000000) == 0xea000000 && to == ARM_SP)
        return INSTRUCTION(ARM_LOSE_SP);
    if ((op & 0xfff0ffe0) == 0xe8d0f000) // tbb and tbh
        return INSTRUCTION(ARM_UNKNOWN);
    return (op & 0xff700000) == 0xf8500000 ? writes(moved) : INSTRUCTION(ARM_OTHER);
}

static struct arm_instruction decode_arm(uint32_t op, uint32_t pc)
{
    struct arm_instruction multiple;
    unsigned condition = op >> 28, to = op >> 12 & 0xf, from = op >> 16 & 0xf;
    uint32_t constant = rotate_right(op & 0xff, (op >> 8 & 0xf) * 2);
    if (condition == 0xf)
        return INSTRUCTION(op >> 25 == 0x7d ? ARM_CALL : ARM_OTHER);
    op = (op & 0x0fffffff) | 0xe0000000;
    if (decode_multiple(op, &multiple))
        return multiple;
    if ((op & 0xffff0000) == 0xe52d0000 || (op & 0xffff0000) == 0xe49d0000)
        return INSTRUCTION(op & 0x100000 ? ARM_POP : ARM_PUSH, 1u << to, op & 0xfff);
    if ((op & 0xffff00f0) == 0xe16d00f0 || (op & 0xffff00f0) == 0xe0cd00d0)
        return INSTRUCTION(op & 0x20 ? ARM_PUSH : ARM_POP, 3u << (to & 14), (op >> 4 & 0xf0) | (op & 0xf));
    if (op >> 24 == 0xea)
        return jump(condition != 0xe, pc, (op & 0xffffff) << 2, 26);
    if (op >> 24 == 0xeb || (op & ~0xfu) == 0xe12fff30)
        return INSTRUCTION(ARM_CALL);
    if ((op & ~0xfu) == 0xe12fff10)
        return INSTRUCTION(ARM_JUMP_REGISTER, .from = op & 0xf);
    if (op >> 21 == 0xe28 >> 1 || op >> 21 == 0xe24 >> 1)
        return add(to, from, op >> 21 == 0xe28 >> 1 ? constant : -constant);
    if ((op & 0xffff0ff0) == 0xe1a00000) // mov
        return add(to, op & 0xf, 0);
    bool is_arithmetic = op >> 24 == 0xe0 && (op & 0x90) != 0x90, is_load = (op & 0xfc100000) == 0xe4100000;
    if (to == ARM_PC && (is_arithmetic || condition != 0xe)) // A switch, one of whose cases comes next.
        return INSTRUCTION(ARM_OTHER);
    return is_arithmetic || (is_load && (op & 0x2000010) != 0x2000010) ? writes(to) : INSTRUCTION(ARM_OTHER);
}

struct arm_instruction arm_code_next(struct cursor *code, bool is_thumb)
{
    uint32_t pc = (uint32_t)code->address + (is_thumb ? 4 : 8), op = (uint32_t)cursor_uint(code, is_thumb ? 2 : 4);
    struct arm_instruction instruction = !is_thumb     ? decode_arm(op, pc)
                                         : op < 0xe800 ? decode_narrow(op, pc)
                                                       : decode_wide(op << 16 | (uint32_t)cursor_uint(code, 2), pc);
    return code->failed ? INSTRUCTION(ARM_UNKNOWN) : instruction;
}

static bool is_thumb_return(uint32_t op)
{
    return op == 0x4770 || op >> 8 == 0xbd;
}

bool arm_code_is_thumb(const struct unwind_section *code, uint64_t address)
{
    enum {
        MAX_WORDS = 48,
        CLEAR_LEAD = 3,
    };
    if (address % 4)
        return true;
    // Up to a return, since the next function may be of the other kind.
    struct cursor cursor = cursor_at(code, address);
    int arm_lead = 0;
    for (unsigned i = 0; i < MAX_WORDS && abs(arm_lead) < CLEAR_LEAD; i++) {
        uint32_t word = (uint32_t)cursor_uint(&cursor, 4), top = word >> 24;
        if (word == 0xe12fff1e || word == 0xe49df004 || (word & 0xffff8000) == 0xe8bd8000)
            return false;
        if (is_thumb_return(word & 0xffff) || is_thumb_return(word >> 16))
            return true;
        // ARM's usual instructions, on the condition "always", against Thumb's, which would be on rare conditions.
        arm_lead += (top >= 0xe0 && top <= 0xe7) - (top >= 0x40 && top <= 0x7f);
    }
    return arm_lead <= 0;
}
