// Splits an .htrace into sections and records. It does no I/O and keeps no bytes: the caller shows it the unread input,
// and takes `item.size` bytes off the front after each item.
//
// A section of records ends where the next header starts, so a stale `length` costs nothing. After damage the reader
// looks for the next record.
#pragma once

#include "proto/htrace.h"
#include "proto/record.h"

#define HTRACE_MAX_RECORD (64 * MIB)

enum htrace_item_kind {
    HTRACE_ITEM_MORE,    // Show at least `wanted` bytes, or all that there are.
    HTRACE_ITEM_SECTION, // Unless its type is HTRACE_RECORDS, the caller takes its payload off the input too.
    HTRACE_ITEM_RECORD,
    HTRACE_ITEM_SKIP, // Bytes of a gap, which is reported when it is over.
    HTRACE_ITEM_GAP,  // The last `gap_size` bytes held no record.
    HTRACE_ITEM_END,
};

enum htrace_gap {
    HTRACE_GAP_PADDING,   // Zeros up to the section's end.
    HTRACE_GAP_CUT,       // The input ends inside a record or a header.
    HTRACE_GAP_OVERSIZED, // A record claims more than HTRACE_MAX_RECORD.
    HTRACE_GAP_DAMAGE,
};

struct htrace_item {
    enum htrace_item_kind kind;
    size_t size, wanted;
    struct htrace_header header;
    struct record record; // Points into the input.
    enum htrace_gap gap;
    uint64_t gap_size;
};

// Starts as zero.
struct htrace_reader {
    uint64_t gap_size;
    enum htrace_gap gap;
};

// `last` says that nothing follows `input`.
void htrace_reader_next(struct htrace_reader *reader, struct bytes input, bool last, struct htrace_item *item);
