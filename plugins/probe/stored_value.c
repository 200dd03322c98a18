#include "plugins/probe/stored_value.h"

enum {
    PREFIX_16_BITS = 0x66,
    REX = 0x40,
    REX_B = 1,
    REX_X = 2,
    REX_R = 4,
    REX_W = 8,
    MOV_REGISTER = 0x88,
    MOV_CONSTANT = 0xc6,
    WIDE = 1, // The opcode's bit for more than a byte.
    NO_BASE = 5,
    HAS_SIB = 4,
};

struct instruction {
    const struct store *store;
    size_t at;
    unsigned rex;
};

// Past the end it gives zeros, and `at` tells.
static uint64_t take_signed(struct instruction *instruction, unsigned size)
{
    uint64_t value = 0, sign = size ? UINT64_C(1) << (8 * size - 1) : 0;
    for (unsigned i = 0; i < size; i++, instruction->at++) {
        if (instruction->at < STORE_MAX_LENGTH)
            value |= (uint64_t)instruction->store->code[instruction->at] << 8 * i;
    }
    return (value ^ sign) - sign;
}

static unsigned take_byte(struct instruction *instruction)
{
    return take_signed(instruction, 1) & 0xff;
}

static uint64_t read_register(const struct instruction *instruction, unsigned number, unsigned rex_bit)
{
    static const uint8_t places[] = { 0, 2, 3, 1, 7, 6, 4, 5 }; // From the CPU's order to perf's.
    return instruction->store->registers[instruction->rex & rex_bit ? 8 + number : places[number]];
}

static uint64_t take_address(struct instruction *instruction, unsigned mode, unsigned base)
{
    uint64_t address = 0;
    if (!mode && base == NO_BASE)
        return instruction->store->next_address + take_signed(instruction, 4);
    if (base == HAS_SIB) {
        unsigned sib = take_byte(instruction), index = sib >> 3 & 7;
        if (index != HAS_SIB || instruction->rex & REX_X)
            address = read_register(instruction, index, REX_X) << (sib >> 6);
        base = sib & 7;
        if (!mode && base == NO_BASE)
            return address + take_signed(instruction, 4);
    }
    return address + read_register(instruction, base, REX_B) + take_signed(instruction, mode == 2 ? 4 : mode);
}

static bool decode(struct instruction instruction, uint64_t *ret)
{
    unsigned opcode = take_byte(&instruction), size = 4;
    if (opcode == PREFIX_16_BITS) {
        size = 2;
        opcode = take_byte(&instruction);
    }
    if ((opcode & 0xf0) == REX) {
        instruction.rex = opcode;
        opcode = take_byte(&instruction);
    }
    size = !(opcode & WIDE) ? 1 : instruction.rex & REX_W ? 8 : size;
    unsigned operands = take_byte(&instruction), mode = operands >> 6, source = operands >> 3 & 7;
    bool is_constant = (opcode & ~WIDE) == MOV_CONSTANT && !source;
    if ((!is_constant && (opcode & ~WIDE) != MOV_REGISTER) || mode == 3 || size != instruction.store->size ||
        take_address(&instruction, mode, operands & 7) != instruction.store->address)
        return false;
    if (is_constant)
        *ret = take_signed(&instruction, MIN(size, 4));
    else if (size == 1 && !instruction.rex && source >= 4) // ah, ch, dh, bh
        *ret = read_register(&instruction, source - 4, 0) >> 8;
    else
        *ret = read_register(&instruction, source, REX_R);
    *ret &= UINT64_MAX >> (64 - 8 * size);
    return instruction.at == STORE_MAX_LENGTH;
}

bool stored_value(const struct store *store, uint64_t *ret)
{
    bool is_found = false;
    for (size_t start = 0; start < STORE_MAX_LENGTH; start++) {
        uint64_t value;
        if (!decode((struct instruction){ store, start }, &value))
            continue;
        if (is_found && value != *ret)
            return false;
        is_found = true;
        *ret = value;
    }
    return is_found;
}
