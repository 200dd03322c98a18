#include "common/stack/exidx.h"

#include "common/stack/cursor.h"

enum {
    ENTRY_SIZE = 8,
    CANNOT_UNWIND = 1,
    FINISH = 0xb0,
};

#define COMPACT UINT32_C(0x80000000)

// Instructions are packed into words from the high byte down.
struct opcodes {
    uint32_t word;
    unsigned bytes_left, words_left;
    struct cursor rest;
};

// The virtual stack pointer is base + offset.
struct frame {
    uint8_t base;
    uint32_t offset;
    uint32_t popped; // A bit for each register that has a slot.
    uint32_t slots[16];
};

static uint32_t relative_address(uint64_t place, uint32_t word)
{
    return (uint32_t)(place + (uint64_t)sign_extend(word, 31));
}

static bool find_entry(const struct unwind_section *exidx, uint64_t address, struct cursor *entry)
{
    size_t low = 0, high = exidx->size / ENTRY_SIZE;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        uint64_t place = exidx->address + middle * ENTRY_SIZE;
        struct cursor cursor = cursor_at(exidx, place);
        if ((relative_address(place, (uint32_t)cursor_uint(&cursor, 4)) & ~1u) <= address)
            low = middle + 1;
        else
            high = middle;
    }
    *entry = cursor_at(exidx, exidx->address + low * ENTRY_SIZE - 4);
    return low > 0;
}

static bool open_opcodes(const struct unwind_tables *tables, struct cursor cursor, struct opcodes *ret)
{
    uint64_t place = cursor.address;
    uint32_t word = (uint32_t)cursor_uint(&cursor, 4);
    if (word == CANNOT_UNWIND)
        return false;
    if (!(word & COMPACT)) {
        cursor = cursor_at(&tables->extab, relative_address(place, word));
        word = (uint32_t)cursor_uint(&cursor, 4);
    }
    if (!(word & COMPACT)) { // That was a personality routine. Those of GCC and LLVM go on like this.
        word = (uint32_t)cursor_uint(&cursor, 4);
        *ret = (struct opcodes){ word, 3, word >> 24, cursor };
    } else if (word >> 24 == 0x80) {
        *ret = (struct opcodes){ word, 3, 0, cursor };
    } else {
        *ret = (struct opcodes){ word, 2, word >> 16 & 0xff, cursor };
    }
    return !cursor.failed;
}

static unsigned next_byte(struct opcodes *opcodes)
{
    if (!opcodes->bytes_left) {
        if (!opcodes->words_left)
            return FINISH;
        opcodes->word = (uint32_t)cursor_uint(&opcodes->rest, 4);
        opcodes->words_left--;
        opcodes->bytes_left = 4;
    }
    return opcodes->word >> 8 * --opcodes->bytes_left & 0xff;
}

static bool pop(struct frame *frame, uint32_t mask)
{
    frame->popped |= mask;
    for (uint32_t rest = mask; rest; rest &= rest - 1, frame->offset += 4)
        frame->slots[__builtin_ctz(rest)] = frame->offset;
    return mask != 0;
}

static uint32_t next_uleb(struct opcodes *opcodes)
{
    uint32_t value = 0;
    for (unsigned shift = 0, byte = 0x80; byte & 0x80 && shift < 32; shift += 7) {
        byte = next_byte(opcodes);
        value |= (byte & 0x7f) << shift;
    }
    return value;
}

static bool execute(struct frame *frame, unsigned op, struct opcodes *opcodes)
{
    switch (op) {
    case 0x00 ... 0x3f:
        frame->offset += op * 4 + 4;
        return true;
    case 0x40 ... 0x7f:
        frame->offset -= (op & 0x3f) * 4 + 4;
        return true;
    case 0x80 ... 0x8f: // r4 to r15, by mask.
        return pop(frame, (op & 0xf) << 12 | next_byte(opcodes) << 4);
    case 0x90 ... 0x9f:
        frame->base = op & 0xf;
        frame->offset = 0;
        return !frame->popped;
    case 0xa0 ... 0xaf: // From r4 up, and perhaps lr.
        return pop(frame, ((2u << (op & 7)) - 1) << 4 | (op & 8 ? 1u << ARM_LR : 0));
    case 0xb1: // r0 to r3, by mask.
        return pop(frame, next_byte(opcodes) & 0xf);
    case 0xb2:
        frame->offset += 0x204 + next_uleb(opcodes) * 4;
        return true;
    case 0xb3: // Ranges of floating-point registers. The 0xb forms have a word of padding.
    case 0xc8:
    case 0xc9:
        frame->offset += (next_byte(opcodes) & 0xf) * 8 + (op == 0xb3 ? 12 : 8);
        return true;
    case 0xb8 ... 0xbf:
    case 0xd0 ... 0xd7:
        frame->offset += (op & 7) * 8 + (op < 0xd0 ? 12 : 8);
        return true;
    default:
        return false;
    }
}

static struct unwind_rule rule_of(const struct frame *frame)
{
    bool pops_sp = frame->popped >> ARM_SP & 1, pops_pc = frame->popped >> ARM_PC & 1;
    unsigned caller = pops_pc ? ARM_PC : ARM_LR;
    uint32_t origin = pops_sp ? 0 : frame->offset;
    unsigned saved = (frame->popped >> caller & 1 ? UNWIND_RETURN_SAVED : 0) |
                     (frame->popped >> ARM_FP & 1 ? UNWIND_FP_SAVED : 0) |
                     (frame->popped >> ARM_R7 & 1 ? UNWIND_SPARE_SAVED : 0);
    unsigned at_base = pops_sp ? UNWIND_RETURN_AT_BASE | UNWIND_FP_AT_BASE | UNWIND_SPARE_AT_BASE : 0;
    return (struct unwind_rule){
        .kind = pops_sp ? UNWIND_INDIRECT : UNWIND_DIRECT,
        .base = frame->base,
        .cfa_offset = (int32_t)(pops_sp ? frame->slots[ARM_SP] : frame->offset),
        .return_offset = (int32_t)(frame->slots[caller] - origin),
        .fp_offset = (int32_t)(frame->slots[ARM_FP] - origin),
        .spare_offset = (int16_t)(frame->slots[ARM_R7] - origin),
        .flags = (uint8_t)(saved | at_base | (pops_sp && pops_pc ? UNWIND_SIGNAL : 0)),
        .return_register = ARM_LR,
    };
}

struct unwind_rule exidx_rule(const struct unwind_tables *tables, uint64_t address)
{
    const struct unwind_rule none = { .kind = UNWIND_NO_RULE };
    struct cursor entry;
    struct opcodes opcodes;
    if (!find_entry(&tables->exidx, address, &entry) || !open_opcodes(tables, entry, &opcodes))
        return none;
    struct frame frame = { .base = ARM_SP };
    for (unsigned op; (op = next_byte(&opcodes)) != FINISH;) {
        if (!execute(&frame, op, &opcodes) || opcodes.rest.failed)
            return none;
    }
    return rule_of(&frame);
}
