// Finds and parses the entries of .eh_frame.
#pragma once

#include "common/stack/cursor.h"

// A frame description entry (FDE), with what it needs from its common entry (CIE).
struct fde {
    uint64_t start, size; // The code that it describes.
    struct cursor initial_instructions, instructions;
    uint64_t code_alignment, data_alignment;
    uint64_t return_column;
    uint8_t pointer_encoding;
    bool is_signal_frame;
};

// By the search table of .eh_frame_hdr.
bool eh_frame_find(const struct unwind_tables *tables, uint64_t address, struct fde *fde);

// Where .eh_frame starts, according to .eh_frame_hdr.
bool eh_frame_locate(const struct unwind_tables *tables, uint64_t *address);

// Visits every FDE in turn. `position` starts as the section's address; `at` becomes that of the FDE.
bool eh_frame_next(const struct unwind_tables *tables, uint64_t *position, uint64_t *at, struct fde *fde);

// Reads a pointer in one of the DW_EH_PE encodings.
uint64_t eh_frame_pointer(const struct unwind_tables *tables, struct cursor *cursor, uint8_t encoding);

// A search table without a pointer to .eh_frame has this head, and then pairs of a function's start and its FDE, as
// distances from the head.
struct eh_frame_hdr {
    uint8_t version, frame_encoding, count_encoding, table_encoding;
    uint32_t count;
};

struct eh_frame_hdr_row {
    int32_t start, fde;
};

enum {
    EH_POINTER_UDATA4 = 0x03,
    EH_POINTER_SDATA4 = 0x0b,
    EH_POINTER_PC_RELATIVE = 0x10,
    EH_POINTER_DATA_RELATIVE = 0x30,
    EH_POINTER_OMITTED = 0xff,
};
