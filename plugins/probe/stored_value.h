// What an x86-64 instruction has just stored. A watchpoint there traps after the write, and gives only the registers.
#pragma once

#include "common/base.h"

enum {
    STORE_MAX_LENGTH = 13,
    STORE_REGISTER_MASK = 0xff00ff, // For sample_regs_user: the sixteen general registers.
};

struct store {
    uint8_t code[STORE_MAX_LENGTH]; // The bytes before `next_address`.
    uint64_t next_address;
    const uint64_t *registers; // By STORE_REGISTER_MASK.
    uint64_t address;          // Of the variable.
    uint32_t size;
};

// Where the instruction begins is not known, so every length is tried. True if some read as a `mov` to the whole
// variable, and all of those agree. Bits of `*ret` beyond the variable's size are zero.
bool stored_value(const struct store *store, uint64_t *ret);
