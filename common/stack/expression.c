#include "common/stack/expression.h"

enum {
    OP_DEREF = 0x06,
    OP_CONST1U = 0x08,
    OP_CONST8S = 0x0f,
    OP_CONSTU = 0x10,
    OP_CONSTS = 0x11,
    OP_AND = 0x1a,
    OP_MINUS = 0x1c,
    OP_MUL = 0x1e,
    OP_PLUS = 0x22,
    OP_PLUS_UCONST = 0x23,
    OP_SHL = 0x24,
    OP_GE = 0x2a,
    OP_LIT0 = 0x30,
    OP_LIT31 = 0x4f,
    OP_BREG0 = 0x70,
    OP_BREG31 = 0x8f,

    X86_64_RIP = 16,
    MAX_VALUES = 8,
};

struct machine {
    struct expression_value values[MAX_VALUES];
    size_t count;
};

static bool push(struct machine *machine, uint8_t base, uint64_t offset)
{
    if (machine->count == MAX_VALUES)
        return false;
    machine->values[machine->count++] = (struct expression_value){ .base = base, .offset = offset };
    return true;
}

static bool push_constant(struct machine *machine, uint64_t value)
{
    return push(machine, STACK_NO_REGISTER, value);
}

static bool load(struct machine *machine)
{
    if (!machine->count)
        return false;
    struct expression_value *top = &machine->values[machine->count - 1];
    if (top->is_loaded || top->base == STACK_NO_REGISTER)
        return false;
    top->is_loaded = true;
    return true;
}

static bool combine(struct machine *machine, unsigned op)
{
    if (machine->count < 2 || machine->values[machine->count - 1].base != STACK_NO_REGISTER)
        return false;
    uint64_t right = machine->values[--machine->count].offset;
    struct expression_value *left = &machine->values[machine->count - 1];
    if (op == OP_PLUS || op == OP_MINUS) {
        *(left->is_loaded ? &left->addend : &left->offset) += op == OP_PLUS ? right : -right;
        return true;
    }
    if (left->base != STACK_NO_REGISTER)
        return false;
    switch (op) {
    case OP_AND:
        left->offset &= right;
        return true;
    case OP_MUL:
        left->offset *= right;
        return true;
    case OP_SHL:
        left->offset <<= right & 63;
        return true;
    case OP_GE:
        left->offset = (int64_t)left->offset >= (int64_t)right;
        return true;
    default:
        return false;
    }
}

static bool execute(struct machine *machine, struct cursor *code, enum stack_arch arch, uint64_t pc)
{
    unsigned op = (unsigned)cursor_uint(code, 1);
    switch (op) {
    case OP_LIT0 ... OP_LIT31:
        return push_constant(machine, op - OP_LIT0);
    case OP_CONST1U ... OP_CONST8S: {
        size_t size = (size_t)1 << (op - OP_CONST1U) / 2;
        return push_constant(machine, op & 1 ? (uint64_t)cursor_int(code, size) : cursor_uint(code, size));
    }
    case OP_CONSTU:
    case OP_CONSTS:
        return push_constant(machine, cursor_leb(code, op == OP_CONSTS));
    case OP_BREG0 ... OP_BREG31:
        if (arch == STACK_ARCH_X86_64 && op - OP_BREG0 == X86_64_RIP)
            return push_constant(machine, pc + cursor_sleb(code));
        return push(machine, (uint8_t)(op - OP_BREG0), cursor_sleb(code));
    case OP_DEREF:
        return load(machine);
    case OP_PLUS_UCONST:
        return push_constant(machine, cursor_uleb(code)) && combine(machine, OP_PLUS);
    default:
        return combine(machine, op);
    }
}

bool expression_evaluate(struct cursor code, enum stack_arch arch, uint64_t pc, struct expression_value *ret)
{
    struct machine machine = { .count = 0 };
    while (cursor_left(&code)) {
        if (!execute(&machine, &code, arch, pc))
            return false;
    }
    if (code.failed || !machine.count)
        return false;
    *ret = machine.values[machine.count - 1];
    return true;
}
