#include "common/stack/arm_path.h"

#include "common/stack/arm_code.h"
#include "common/stack/exidx.h"

enum {
    MAX_STEPS = 1024,
    MAX_PATHS = 16,
};

// In the order of the rule's flags.
enum {
    RETURN,
    FP,
    SPARE,
    FOLLOWED,
};

static const unsigned numbers[FOLLOWED] = { ARM_LR, ARM_FP, ARM_R7 };

// Where the caller's value of a register was when the path began.
struct origin {
    bool is_in_slot; // Otherwise in the register.
    bool is_pushed;  // By the path itself, so a later pop says nothing new.
    uint32_t slot;
    // What the register holds now, as far as a frame pointer goes: `value` more than the base, or than it did at first.
    bool is_from_sp;
    uint32_t value;
};

// Offsets count from the value that `base` had when the path began.
struct path {
    uint8_t base;
    uint32_t sp;
    struct origin origins[FOLLOWED];
    bool has_lost_sp; // Until a frame pointer gives it back.
    bool has_called;  // Then lr is no longer the caller's.
};

static struct origin *origin_of(struct path *path, unsigned number)
{
    for (unsigned i = 0; i < FOLLOWED; i++) {
        if (numbers[i] == (number == ARM_PC ? ARM_LR : number))
            return &path->origins[i];
    }
    return NULL;
}

static void restore(struct origin *origin, uint32_t slot)
{
    if (!origin->is_pushed) {
        origin->is_in_slot = true;
        origin->slot = slot;
    }
    origin->is_pushed = false;
}

static void transfer(struct path *path, const struct arm_instruction *instruction)
{
    uint32_t slot = path->sp;
    for (uint32_t rest = instruction->registers; rest; rest &= rest - 1, slot += 4) {
        struct origin *origin = origin_of(path, (unsigned)__builtin_ctz(rest));
        if (origin && instruction->kind == ARM_PUSH)
            origin->is_pushed = true;
        else if (origin)
            restore(origin, slot);
    }
    path->sp += instruction->kind == ARM_PUSH ? -instruction->value : instruction->value;
}

static bool set_sp(struct path *path, unsigned from, uint32_t addend)
{
    const struct origin *origin = from == ARM_R7 || from == ARM_FP ? origin_of(path, from) : NULL;
    if (from != ARM_SP && !origin)
        return false;
    if (origin && !origin->is_from_sp)
        path->base = (uint8_t)from;
    path->has_lost_sp &= !origin;
    path->sp = (origin ? origin->value : path->sp) + addend;
    return true;
}

static bool add(struct path *path, const struct arm_instruction *instruction)
{
    struct origin *origin = origin_of(path, instruction->to);
    if (instruction->to == ARM_SP)
        return set_sp(path, instruction->from, instruction->value);
    if (origin && instruction->from == ARM_SP) {
        origin->is_from_sp = true;
        origin->value = path->sp + instruction->value;
    } else if (origin && instruction->from == instruction->to) {
        origin->value += instruction->value;
    }
    return instruction->to != ARM_PC;
}

static struct unwind_rule rule_at_return(const struct path *path)
{
    const struct origin *origins = path->origins;
    if (path->has_lost_sp || (path->has_called && !origins[RETURN].is_in_slot))
        return (struct unwind_rule){ .kind = UNWIND_NO_RULE };
    struct unwind_rule rule = {
        .kind = UNWIND_DIRECT,
        .base = path->base,
        .cfa_offset = (int32_t)path->sp,
        .return_offset = (int32_t)(origins[RETURN].slot - path->sp),
        .fp_offset = (int32_t)(origins[FP].slot - path->sp),
        .spare_offset = (int16_t)(origins[SPARE].slot - path->sp),
        .return_register = ARM_LR,
    };
    for (unsigned i = 0; i < FOLLOWED; i++)
        rule.flags |= origins[i].is_in_slot ? UNWIND_RETURN_SAVED << i : 0;
    return rule;
}

// The rest of the way out is what the tables say.
static struct unwind_rule rule_by_table(struct path path, struct unwind_rule rule)
{
    if (rule.kind != UNWIND_DIRECT || !set_sp(&path, rule.base, (uint32_t)rule.cfa_offset))
        return rule;
    const int32_t offsets[FOLLOWED] = { rule.return_offset, rule.fp_offset, rule.spare_offset };
    for (unsigned i = 0; i < FOLLOWED; i++) {
        if (rule.flags & UNWIND_RETURN_SAVED << i)
            restore(&path.origins[i], path.sp + (uint32_t)offsets[i]);
    }
    return rule_at_return(&path);
}

// What starts a thread never returns. It ends in the exit system call, made directly or by glibc's helper for Thumb.
static bool exits_thread(struct cursor code, bool is_thumb)
{
    struct cursor ahead = code;
    uint64_t bytes = cursor_uint(&ahead, 8);
    if (!is_thumb)
        return bytes == 0xef000000e3a07001; // mov r7, #1; svc 0
    if ((bytes & 0xffffffffffff) == 0xdf000701f04f || (uint32_t)bytes == 0xdf002701)
        return true;
    if ((uint32_t)cursor_uint(&code, 4) != 0x0c01f04f) // mov ip, #1; then perhaps the argument, and the call.
        return false;
    struct arm_instruction next = arm_code_next(&code, true);
    return next.kind == ARM_CALL || arm_code_next(&code, true).kind == ARM_CALL;
}

// With `choices` 0, branches are not taken until the path has looped. Otherwise it seeds a lottery for them.
static struct unwind_rule follow(const struct unwind_tables *tables, struct cursor code, bool is_thumb, bool has_called,
                                 uint32_t choices)
{
    struct path path = { .base = ARM_SP, .has_called = has_called };
    for (unsigned step = 0; step < MAX_STEPS; step++) {
        uint64_t here = code.address;
        if (has_called && exits_thread(code, is_thumb))
            return (struct unwind_rule){ .kind = UNWIND_OUTERMOST };
        struct arm_instruction instruction = arm_code_next(&code, is_thumb);
        struct unwind_rule table = { .kind = UNWIND_NO_RULE };
        switch (instruction.kind) {
        case ARM_PUSH:
        case ARM_POP:
            if (instruction.kind == ARM_PUSH && path.has_called && instruction.registers >> ARM_LR & 1 &&
                !path.origins[RETURN].is_in_slot)
                return table; // A call did not return, and this is the next function.
            transfer(&path, &instruction);
            if (instruction.kind == ARM_POP && instruction.registers >> ARM_PC & 1)
                return rule_at_return(&path);
            break;
        case ARM_ADD:
            if (instruction.to == ARM_PC && instruction.from == ARM_LR)
                return rule_at_return(&path);
            if (!add(&path, &instruction))
                return rule_by_table(path, exidx_rule(tables, here));
            break;
        case ARM_LOSE_SP:
            path.has_lost_sp = true;
            break;
        case ARM_CALL:
            if ((table = exidx_rule(tables, here)).kind != UNWIND_NO_RULE)
                return rule_by_table(path, table);
            path.has_called |= !path.origins[RETURN].is_pushed;
            break;
        case ARM_BRANCH:
        case ARM_JUMP:
            choices = choices * 1664525 + (choices ? 1013904223 : 0);
            if (instruction.kind == ARM_BRANCH && !(choices >> 31))
                break;
            // A tail call. So is any jump once the return address has been popped.
            if ((instruction.value >= tables->plt_start && instruction.value < tables->plt_end) ||
                path.origins[RETURN].is_in_slot)
                return rule_at_return(&path);
            choices |= instruction.value <= here;
            code = cursor_at(&tables->code, instruction.value);
            break;
        case ARM_JUMP_REGISTER:
            if (instruction.from == ARM_LR || path.origins[RETURN].is_in_slot)
                return rule_at_return(&path);
            return rule_by_table(path, exidx_rule(tables, here));
        case ARM_UNKNOWN:
            return rule_by_table(path, exidx_rule(tables, here));
        default:
            break;
        }
    }
    return (struct unwind_rule){ .kind = UNWIND_NO_RULE };
}

struct unwind_rule arm_path_rule(const struct unwind_tables *tables, uint64_t address, enum unwind_place place)
{
    struct unwind_rule table = exidx_rule(tables, address);
    bool is_in_call = place != UNWIND_INTERRUPTED;
    if (table.kind != UNWIND_NO_RULE && (is_in_call || table.kind == UNWIND_INDIRECT))
        return table;
    struct cursor code = cursor_at(&tables->code, address + is_in_call);
    bool is_thumb = is_in_call ? place == UNWIND_IN_THUMB_CALL : arm_code_is_thumb(&tables->code, address);
    // A path can run into a call that does not return, or into a jump that cannot be followed.
    for (uint32_t attempt = 0; attempt < MAX_PATHS; attempt++) {
        struct unwind_rule rule = follow(tables, code, is_thumb, is_in_call, attempt * 0x9e3779b9);
        if (rule.kind != UNWIND_NO_RULE)
            return rule;
    }
    return table;
}
