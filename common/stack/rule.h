// What a module's unwind tables say about one address, boiled down to a rule that is quick to apply.
//
// The tables are untrusted: every read is checked against its section, and damage gives UNWIND_NO_RULE.
#pragma once

#include "common/stack/arch.h"

// Bytes of a module, and the address that the first of them has in the file.
struct unwind_section {
    const uint8_t *data;
    size_t size;
    uint64_t address;
};

// Any section may be empty, and may reach beyond the real one as long as it is readable.
struct unwind_tables {
    enum stack_arch arch;
    struct unwind_section eh_frame_hdr, eh_frame;
    struct unwind_section exidx, extab; // 32-bit ARM.
    struct unwind_section code;         // ARM: read where the tables are silent, as on prologues and signal returns.
    uint64_t plt_start, plt_end;        // Stubs that leave the stack alone, and often have no tables.
    uint64_t entry;                     // The entry point, or 0.
};

enum unwind_kind {
    UNWIND_NO_RULE,   // Code that no table covers: try the frame pointer.
    UNWIND_NOT_CODE,  // No executable mapping holds the address.
    UNWIND_OUTERMOST, // An entry point, which has no caller.
    UNWIND_DIRECT,    // The frame's address (CFA), which is the caller's sp, is base + cfa_offset.
    UNWIND_INDIRECT,  // It is cfa_addend plus the word at base + cfa_offset.
};

// A register is either saved at its offset from the CFA, saved at its offset from the base, or left as it was.
enum unwind_flag {
    UNWIND_RETURN_SAVED = 1 << 0,
    UNWIND_FP_SAVED = 1 << 1,
    UNWIND_SPARE_SAVED = 1 << 2,
    UNWIND_RETURN_AT_BASE = 1 << 3,
    UNWIND_FP_AT_BASE = 1 << 4,
    UNWIND_SPARE_AT_BASE = 1 << 5,
    UNWIND_SIGNAL = 1 << 6, // The caller was interrupted; it made no call.
};

struct unwind_rule {
    int32_t cfa_offset, return_offset, fp_offset;
    int16_t spare_offset, cfa_addend;
    uint8_t kind;
    uint8_t flags;
    uint8_t base;            // A DWARF register number.
    uint8_t return_register; // Holds the return address unless that is saved.
};

// How a thread came to be at an address.
enum unwind_place {
    UNWIND_IN_CALL,       // The address is a return address less one.
    UNWIND_IN_THUMB_CALL, // The same, in Thumb code.
    UNWIND_INTERRUPTED,   // It is the next instruction to run.
};

// `address` is a file address.
struct unwind_rule unwind_rule_find(const struct unwind_tables *tables, uint64_t address, enum unwind_place place);

// Where the function around a file address starts, if .eh_frame knows.
bool unwind_function_start(const struct unwind_tables *tables, uint64_t address, uint64_t *start);
