#include "plugins/probe/instruction.h"

#include "common/base.h"

enum {
    PREFIX_16_BITS = 0x66,
    PREFIX_SHORT_ADDRESS = 0x67,
    PREFIX_NOTRACK = 0x3e,
    REX = 0x40,
    REX_W = 8,
    ESCAPE = 0x0f,
    VEX_LONG = 0xc4,
    VEX_SHORT = 0xc5,
    EVEX = 0x62,
    MAP_0F = 1,
    MAP_0F38,
    MAP_0F3A,
};

// What follows each opcode of x86-64:
//   -  nothing         m  ModRM                 p  an opcode: this is a prefix   .  unknown
//   b  a byte          B  ModRM and a byte      a  an address                    w  two bytes
//   z  2 or 4 bytes    Z  ModRM and those       v  2, 4 or 8 bytes
static const char plain_forms[16][17] = {
    "mmmmbz..mmmmbz..", "mmmmbz..mmmmbz..", "mmmmbzp.mmmmbzp.", "mmmmbzp.mmmmbzp.", // 00
    "................", "----------------", "...mppppzZbB----", "bbbbbbbbbbbbbbbb", // 40
    "BZ.Bmmmmmmmmmmmm", "----------.-----", "aaaa----bz------", "bbbbbbbbvvvvvvvv", // 80
    "BBw-..BZ.-..-b..", "mmmm...-mmmmmmmm", "bbbbbbbbzz.b----", "p.pp--mm------mm", // c0
};
static const char escaped_forms[16][17] = {
    "mmmm.-.....-.m..", "mmmmmmmmmmmmmmmm", "........mmmmmmmm", "----............", // 0f 00
    "mmmmmmmmmmmmmmmm", "mmmmmmmmmmmmmmmm", "mmmmmmmmmmmmmmmm", "BBBBmmm-....mmmm", // 0f 40
    "zzzzzzzzzzzzzzzz", "mmmmmmmmmmmmmmmm", "---mBm..--.mBmmm", "mmmmmmmmmmBmmmmm", // 0f 80
    "mmBmBBBm--------", "mmmmmmmmmmmmmmmm", "mmmmmmmmmmmmmmmm", "mmmmmmmmmmmmmmmm", // 0f c0
};

struct opcode {
    unsigned byte;
    unsigned map; // 0 for an opcode of one byte.
    char form;
    bool is_16_bits, is_64_bits, has_short_address, is_untracked;
};

static unsigned take_byte(struct cursor *code)
{
    return (unsigned)cursor_uint(code, 1);
}

static char form_in(const char forms[16][17], unsigned byte)
{
    return forms[byte >> 4][byte & 15];
}

static void take_escaped(struct cursor *code, struct opcode *opcode)
{
    opcode->byte = take_byte(code);
    opcode->map = opcode->byte == 0x38 ? MAP_0F38 : opcode->byte == 0x3a ? MAP_0F3A : MAP_0F;
    opcode->form = form_in(escaped_forms, opcode->byte);
    if (opcode->map != MAP_0F) {
        opcode->byte = take_byte(code);
        opcode->form = opcode->map == MAP_0F3A ? 'B' : 'm';
    }
}

static void take_vector(struct cursor *code, struct opcode *opcode)
{
    unsigned prefix = opcode->byte, first = take_byte(code);
    cursor_take(code, prefix == EVEX ? 2 : prefix == VEX_LONG);
    opcode->map = prefix == VEX_SHORT ? MAP_0F : first & (prefix == EVEX ? 7 : 31);
    opcode->byte = take_byte(code);
    if (opcode->map == MAP_0F && (opcode->byte == 0x77 || form_in(escaped_forms, opcode->byte) == 'B'))
        opcode->form = form_in(escaped_forms, opcode->byte);
    else if (opcode->map >= MAP_0F && opcode->map <= MAP_0F3A)
        opcode->form = opcode->map == MAP_0F3A ? 'B' : 'm';
}

static struct opcode take_opcode(struct cursor *code)
{
    struct opcode opcode = { take_byte(code) };
    for (; form_in(plain_forms, opcode.byte) == 'p'; opcode.byte = take_byte(code)) {
        opcode.is_16_bits |= opcode.byte == PREFIX_16_BITS;
        opcode.has_short_address |= opcode.byte == PREFIX_SHORT_ADDRESS;
        opcode.is_untracked |= opcode.byte == PREFIX_NOTRACK;
    }
    if ((opcode.byte & 0xf0) == REX) {
        opcode.is_64_bits = opcode.byte & REX_W;
        opcode.is_16_bits &= !opcode.is_64_bits;
        opcode.byte = take_byte(code);
    }
    opcode.form = form_in(plain_forms, opcode.byte);
    if (opcode.byte == ESCAPE)
        take_escaped(code, &opcode);
    else if (opcode.byte == VEX_SHORT || opcode.byte == VEX_LONG || opcode.byte == EVEX)
        take_vector(code, &opcode);
    return opcode;
}

// Gives its middle field, which for some opcodes says what they do.
static unsigned take_modrm(struct cursor *code)
{
    unsigned modrm = take_byte(code), mode = modrm >> 6, base = modrm & 7;
    if (mode != 3 && base == 4)
        base = take_byte(code) & 7;
    cursor_take(code, mode == 1 ? 1 : mode == 2 || (!mode && base == 5) ? 4 : 0);
    return modrm >> 3 & 7;
}

static size_t constant_size(const struct opcode *opcode, unsigned extension)
{
    size_t word = opcode->is_16_bits ? 2 : 4;
    if (!opcode->map && (opcode->byte & ~1U) == 0xf6 && extension < 2) // Of its group, only `test` has one.
        return opcode->byte & 1 ? word : 1;
    switch (opcode->form) {
    case 'b':
    case 'B':
        return 1;
    case 'w':
        return 2;
    case 'z':
    case 'Z':
        return word;
    case 'v':
        return opcode->is_64_bits ? 8 : word;
    case 'a':
        return opcode->has_short_address ? 4 : 8;
    default:
        return 0;
    }
}

static enum flow flow_of(const struct opcode *opcode, unsigned extension)
{
    if (opcode->map)
        return opcode->form == 'z' ? FLOW_BRANCH : FLOW_ON;
    switch (opcode->byte) {
    case 0x70 ... 0x7f:
    case 0xe0 ... 0xe3:
        return FLOW_BRANCH;
    case 0xe9:
    case 0xeb:
        return FLOW_JUMP;
    case 0xc2:
    case 0xc3:
        return FLOW_RETURN;
    case 0xe8: // call
        return opcode->is_16_bits ? FLOW_UNKNOWN : FLOW_ON;
    case 0x8f: // AMD's XOP prefix, or pop.
        return extension ? FLOW_UNKNOWN : FLOW_ON;
    case 0xff:
        if (extension == 4) // `notrack` marks the jump of a switch, which stays inside its function.
            return opcode->is_untracked ? FLOW_ON : FLOW_INDIRECT_JUMP;
        return extension <= 2 || extension == 6 ? FLOW_ON : FLOW_UNKNOWN;
    default:
        return FLOW_ON;
    }
}

static enum flow take_x86(struct cursor *code, uint64_t *target)
{
    struct opcode opcode = take_opcode(code);
    if (opcode.form == '.' || opcode.form == 'p')
        return FLOW_UNKNOWN;
    unsigned extension = strchr("mBZ", opcode.form) ? take_modrm(code) : 0;
    size_t size = constant_size(&opcode, extension);
    int64_t constant = size ? cursor_int(code, size) : 0;
    *target = code->address + (uint64_t)constant;
    enum flow flow = flow_of(&opcode, extension);
    return flow != FLOW_ON && opcode.is_16_bits ? FLOW_UNKNOWN : flow; // Intel and AMD differ on those.
}

static enum flow take_arm64(struct cursor *code, uint64_t *target)
{
    static const struct {
        uint32_t mask, value;
        enum flow flow;
        unsigned shift, bits; // Of the distance, in instructions.
    } forms[] = {
        { 0xfc000000, 0x14000000, FLOW_JUMP, 0, 26 },   // b
        { 0xff000000, 0x54000000, FLOW_BRANCH, 5, 19 }, // b.cond
        { 0x7e000000, 0x34000000, FLOW_BRANCH, 5, 19 }, // cbz, cbnz
        { 0x7e000000, 0x36000000, FLOW_BRANCH, 5, 14 }, // tbz, tbnz
        { 0xfeff0000, 0xd63f0000, FLOW_ON },            // blr, signed or not
        { 0xfffffc1f, 0xd61f0000, FLOW_INDIRECT_JUMP }, // br
        { 0xfffffc1f, 0xd65f0000, FLOW_RETURN },        // ret
        { 0xfe000000, 0xd6000000, FLOW_UNKNOWN },       // The signed forms of those two, which the kernel cannot probe.
    };
    uint64_t address = code->address, word = cursor_uint(code, 4);
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if ((word & forms[i].mask) != forms[i].value)
            continue;
        if (forms[i].bits)
            *target = address + 4 * (uint64_t)sign_extend(word >> forms[i].shift, forms[i].bits);
        return forms[i].flow;
    }
    return FLOW_ON;
}

enum flow instruction_take(enum stack_arch arch, struct cursor *code, uint64_t *target)
{
    enum flow flow = arch == STACK_ARCH_X86_64  ? take_x86(code, target)
                     : arch == STACK_ARCH_ARM64 ? take_arm64(code, target)
                                                : FLOW_UNKNOWN;
    return code->failed ? FLOW_UNKNOWN : flow;
}
