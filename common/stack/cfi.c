#include "common/stack/cfi.h"

#include "common/stack/expression.h"

enum {
    CFA_NOP = 0x00,
    CFA_SET_LOC = 0x01,
    CFA_ADVANCE_LOC1 = 0x02,
    CFA_ADVANCE_LOC4 = 0x04,
    CFA_OFFSET_EXTENDED = 0x05,
    CFA_RESTORE_EXTENDED = 0x06,
    CFA_UNDEFINED = 0x07,
    CFA_SAME_VALUE = 0x08,
    CFA_REGISTER = 0x09,
    CFA_REMEMBER_STATE = 0x0a,
    CFA_RESTORE_STATE = 0x0b,
    CFA_DEF_CFA = 0x0c,
    CFA_DEF_CFA_REGISTER = 0x0d,
    CFA_DEF_CFA_OFFSET = 0x0e,
    CFA_DEF_CFA_EXPRESSION = 0x0f,
    CFA_EXPRESSION = 0x10,
    CFA_OFFSET_EXTENDED_SF = 0x11,
    CFA_DEF_CFA_SF = 0x12,
    CFA_DEF_CFA_OFFSET_SF = 0x13,
    CFA_VAL_OFFSET = 0x14,
    CFA_VAL_OFFSET_SF = 0x15,
    CFA_VAL_EXPRESSION = 0x16,
    CFA_NEGATE_RA_STATE_WITH_PC = 0x2c,
    CFA_NEGATE_RA_STATE = 0x2d,
    CFA_GNU_ARGS_SIZE = 0x2e,
    CFA_GNU_NEGATIVE_OFFSET_EXTENDED = 0x2f,
    // These three have an operand in their low six bits.
    CFA_ADVANCE_LOC = 0x40,
    CFA_OFFSET = 0x80,
    CFA_RESTORE = 0xc0,
    OPERAND_MASK = 0x3f,

    MAX_REMEMBERED = 8,
    MAX_INSTRUCTIONS = 1 << 18, // Far beyond any real function; it bounds what a hostile file can cost.
};

// Where the caller's value of a register is.
struct location {
    enum {
        UNCHANGED,
        UNDEFINED,
        AT_CFA,
        AT_REGISTER,
        IN_REGISTER,
        ELSEWHERE,
    } kind;
    uint8_t base;
    uint64_t offset;
};

enum column {
    RETURN,
    FP,
    SPARE,
    COLUMNS,
};

struct row {
    struct expression_value cfa;
    struct location columns[COLUMNS];
};

struct program {
    const struct unwind_tables *tables;
    const struct fde *fde;
    uint64_t registers[COLUMNS];
    uint64_t location, address;
    struct row row, initial;
    struct row remembered[MAX_REMEMBERED];
    size_t remembered_count;
};

static uint8_t register_number(uint64_t number)
{
    return number < STACK_REGISTER_COUNT ? (uint8_t)number : STACK_NO_REGISTER;
}

static void set(struct program *program, uint64_t number, struct location location)
{
    for (enum column column = 0; column < COLUMNS; column++) {
        if (program->registers[column] == number)
            program->row.columns[column] = location;
    }
}

static void set_offset(struct program *program, uint64_t number, uint64_t factor)
{
    set(program, number, (struct location){ AT_CFA, .offset = factor * program->fde->data_alignment });
}

static void restore(struct program *program, uint64_t number)
{
    for (enum column column = 0; column < COLUMNS; column++) {
        if (program->registers[column] == number)
            program->row.columns[column] = program->initial.columns[column];
    }
}

static struct expression_value evaluate(const struct program *program, struct cursor *code)
{
    struct expression_value value;
    if (expression_evaluate(cursor_take(code, cursor_uleb(code)), program->tables->arch, program->address, &value))
        return value;
    return (struct expression_value){ .base = STACK_NO_REGISTER };
}

// The instructions whose first operand is a register to describe.
static void describe_register(struct program *program, unsigned op, struct cursor *code)
{
    uint64_t number = cursor_uleb(code);
    switch (op) {
    case CFA_OFFSET_EXTENDED:
    case CFA_OFFSET_EXTENDED_SF:
        set_offset(program, number, cursor_leb(code, op == CFA_OFFSET_EXTENDED_SF));
        break;
    case CFA_GNU_NEGATIVE_OFFSET_EXTENDED:
        set_offset(program, number, -cursor_uleb(code));
        break;
    case CFA_RESTORE_EXTENDED:
        restore(program, number);
        break;
    case CFA_UNDEFINED:
    case CFA_SAME_VALUE:
        set(program, number, (struct location){ op == CFA_UNDEFINED ? UNDEFINED : UNCHANGED });
        break;
    case CFA_REGISTER:
        set(program, number, (struct location){ IN_REGISTER, register_number(cursor_uleb(code)) });
        break;
    case CFA_EXPRESSION:
    case CFA_VAL_EXPRESSION: {
        struct expression_value at = evaluate(program, code);
        bool is_plain = op == CFA_EXPRESSION && !at.is_loaded;
        set(program, number, (struct location){ is_plain ? AT_REGISTER : ELSEWHERE, at.base, at.offset });
        break;
    }
    case CFA_VAL_OFFSET:
    case CFA_VAL_OFFSET_SF:
        cursor_uleb(code);
        set(program, number, (struct location){ ELSEWHERE });
        break;
    default:
        cursor_fail(code);
    }
}

static void execute(struct program *program, struct cursor *code)
{
    const struct fde *fde = program->fde;
    struct expression_value *cfa = &program->row.cfa;
    unsigned op = (unsigned)cursor_uint(code, 1);
    switch (op) {
    case CFA_ADVANCE_LOC ... CFA_ADVANCE_LOC + OPERAND_MASK:
        program->location += (op & OPERAND_MASK) * fde->code_alignment;
        break;
    case CFA_ADVANCE_LOC1 ... CFA_ADVANCE_LOC4:
        program->location += cursor_uint(code, (size_t)1 << (op - CFA_ADVANCE_LOC1)) * fde->code_alignment;
        break;
    case CFA_SET_LOC:
        program->location = eh_frame_pointer(program->tables, code, fde->pointer_encoding);
        break;
    case CFA_OFFSET ... CFA_OFFSET + OPERAND_MASK:
        set_offset(program, op & OPERAND_MASK, cursor_uleb(code));
        break;
    case CFA_RESTORE ... CFA_RESTORE + OPERAND_MASK:
        restore(program, op & OPERAND_MASK);
        break;
    case CFA_REMEMBER_STATE:
        if (program->remembered_count < MAX_REMEMBERED)
            program->remembered[program->remembered_count++] = program->row;
        else
            cursor_fail(code);
        break;
    case CFA_RESTORE_STATE:
        if (program->remembered_count)
            program->row = program->remembered[--program->remembered_count];
        else
            cursor_fail(code);
        break;
    case CFA_DEF_CFA:
    case CFA_DEF_CFA_SF:
        *cfa = (struct expression_value){ .base = register_number(cursor_uleb(code)) };
        cfa->offset = op == CFA_DEF_CFA ? cursor_uleb(code) : cursor_sleb(code) * fde->data_alignment;
        break;
    case CFA_DEF_CFA_REGISTER:
        *cfa = (struct expression_value){ .base = register_number(cursor_uleb(code)), .offset = cfa->offset };
        break;
    case CFA_DEF_CFA_OFFSET:
        cfa->offset = cursor_uleb(code);
        break;
    case CFA_DEF_CFA_OFFSET_SF:
        cfa->offset = cursor_sleb(code) * fde->data_alignment;
        break;
    case CFA_DEF_CFA_EXPRESSION:
        *cfa = evaluate(program, code);
        break;
    case CFA_GNU_ARGS_SIZE:
        cursor_uleb(code);
        break;
    case CFA_NOP:
    case CFA_NEGATE_RA_STATE: // Every return address is stripped of its signature, so its state does not matter.
    case CFA_NEGATE_RA_STATE_WITH_PC:
        break;
    default:
        describe_register(program, op, code);
    }
}

static bool run(struct program *program, struct cursor code)
{
    for (unsigned count = 0; cursor_left(&code) && program->location <= program->address; count++) {
        if (count == MAX_INSTRUCTIONS)
            return false;
        execute(program, &code);
    }
    return !code.failed;
}

static bool fits(uint64_t value, unsigned bits)
{
    return (uint64_t)sign_extend(value, bits) == value;
}

// The flags that say how a column is saved, or 0 if it is not, or not in a way that a rule can hold.
static uint8_t saved_flags(const struct row *row, enum column column, unsigned offset_bits)
{
    const struct location *location = &row->columns[column];
    if (!fits(location->offset, offset_bits))
        return 0;
    if (location->kind == AT_CFA)
        return (uint8_t)(UNWIND_RETURN_SAVED << column);
    if (location->kind == AT_REGISTER && location->base == row->cfa.base)
        return (uint8_t)((UNWIND_RETURN_SAVED | UNWIND_RETURN_AT_BASE) << column);
    return 0;
}

static struct unwind_rule rule_of(const struct row *row, const struct fde *fde)
{
    const struct location *caller = &row->columns[RETURN];
    if (caller->kind == UNDEFINED)
        return (struct unwind_rule){ .kind = UNWIND_OUTERMOST };
    if (row->cfa.base == STACK_NO_REGISTER || !fits(row->cfa.offset, 32) || !fits(row->cfa.addend, 16))
        return (struct unwind_rule){ .kind = UNWIND_NO_RULE };

    struct unwind_rule rule = {
        .kind = row->cfa.is_loaded ? UNWIND_INDIRECT : UNWIND_DIRECT,
        .base = row->cfa.base,
        .cfa_offset = (int32_t)row->cfa.offset,
        .cfa_addend = (int16_t)row->cfa.addend,
        .return_offset = (int32_t)caller->offset,
        .fp_offset = (int32_t)row->columns[FP].offset,
        .spare_offset = (int16_t)row->columns[SPARE].offset,
        .flags = saved_flags(row, RETURN, 32) | saved_flags(row, FP, 32) | saved_flags(row, SPARE, 16) |
                 (fde->is_signal_frame ? UNWIND_SIGNAL : 0),
        .return_register = STACK_NO_REGISTER,
    };
    if (caller->kind == UNCHANGED)
        rule.return_register = register_number(fde->return_column);
    else if (caller->kind == IN_REGISTER)
        rule.return_register = caller->base;
    return rule;
}

struct unwind_rule cfi_rule(const struct unwind_tables *tables, const struct fde *fde, uint64_t address)
{
    struct stack_abi abi = stack_abi_of(tables->arch);
    struct program program = {
        .tables = tables,
        .fde = fde,
        .registers = { [RETURN] = fde->return_column, [FP] = abi.fp, [SPARE] = abi.spare },
        .location = fde->start,
        .address = address,
        .row.cfa.base = STACK_NO_REGISTER,
    };
    bool is_sound = run(&program, fde->initial_instructions);
    program.initial = program.row;
    if (!is_sound || !run(&program, fde->instructions))
        return (struct unwind_rule){ .kind = UNWIND_NO_RULE };
    return rule_of(&program.row, fde);
}
