// What libsonde-trace and libsonde-calls write into their rings, and what their plugins tell them.
// Layouts are the same for 32- and 64-bit programs, and every record's size is a multiple of 8.
#pragma once

#include <sonde/trace.h>

#include "proto/pb.h"

static inline size_t ring_padded(size_t size)
{
    return (size + 7) & ~(size_t)7;
}

// The server's core has read the memory ahead of a writer, and taking it back only when it is needed stalls the thread.
static inline void ring_prefetch(const void *record)
{
#ifdef __x86_64__
    __asm__("prefetchw 1024(%0)" : : "r"(record));
#else
    __builtin_prefetch((const char *)record + 1024, 1);
#endif
}

// An end stops before `value`. In the others, the name and the detail follow.
struct section_record {
    uint64_t stamp;
    uint16_t type; // enum sonde_trace_type
    uint16_t follows_loss;
    uint16_t name_size, detail_size;
    int64_t value;
};

#define SECTION_END_SIZE offsetof(struct section_record, value)

static inline size_t section_record_size(unsigned type, size_t text_size)
{
    return type == SONDE_TRACE_END ? SECTION_END_SIZE : ring_padded(sizeof(struct section_record) + text_size);
}

enum {
    SECTION_IS_VALID = 1,
    SECTION_HAS_DETAIL = 2,
    SECTION_HAS_VALUE = 4,
};

// What follows the name in timing.proto, whose types have the same numbers. 0 for an unknown type.
static inline unsigned section_operands(unsigned type)
{
    static const uint8_t operands[] = {
        [SONDE_TRACE_INSTANT] = SECTION_HAS_DETAIL,
        [SONDE_TRACE_ASYNC_BEGIN] = SECTION_HAS_DETAIL | SECTION_HAS_VALUE,
        [SONDE_TRACE_ASYNC_END] = SECTION_HAS_DETAIL | SECTION_HAS_VALUE,
        [SONDE_TRACE_COUNTER] = SECTION_HAS_VALUE,
        [SONDE_TRACE_REAL_COUNTER] = SECTION_HAS_VALUE,
        [SONDE_TRACE_FRAME] = SECTION_IS_VALID,
        [SONDE_TRACE_ARGUMENT] = SECTION_HAS_VALUE,
        [SONDE_TRACE_REAL_ARGUMENT] = SECTION_HAS_VALUE,
        [SONDE_TRACE_TEXT_ARGUMENT] = SECTION_HAS_DETAIL,
        [SONDE_TRACE_BEGIN] = SECTION_HAS_DETAIL,
        [SONDE_TRACE_END] = SECTION_IS_VALID,
    };
    return type < COUNT_OF(operands) ? operands[type] : 0;
}

static inline uint64_t section_operand(unsigned type, int64_t value)
{
    return type == SONDE_TRACE_REAL_COUNTER || type == SONDE_TRACE_REAL_ARGUMENT ? (uint64_t)value : pb_zigzag(value);
}

enum {
    CALLS_MAX_DEPTH = 4096,
    CALLS_MAX_MODULES = 256,
    CALLS_MAX_PATH = 1024,
    CALLS_MAX_BUILD_ID = 64,
};

enum call_kind {
    CALL_ENTER,               // Whatever was open at `depth` or deeper has ended, and a function begins there.
    CALL_LEAVE,               // The first half of that alone.
    CALL_MODULE,              // A struct call_module follows. From now on, `module` means that one.
    CALL_FOLLOWS_LOSS = 0x80, // Added to a kind.
};

// Depths rather than pairs keep the nesting right when a jump ends many calls at once, or a record is dropped.
struct call_record {
    uint64_t stamp;
    uint32_t offset; // Of the function, from its module's start.
    uint16_t depth;
    uint8_t module;
    uint8_t kind;
};

struct call_module {
    uint64_t start; // As a file address.
    uint64_t build_id_size;
    uint8_t build_id[CALLS_MAX_BUILD_ID];
    char path[CALLS_MAX_PATH];
};

struct calls_settings {
    uint64_t min_duration; // In the unit of stamps.
    uint32_t max_depth;
    uint32_t has_includes;
    // For each rule: '+' or '-', a pattern for the module, NUL, a pattern for the function, NUL.
    char rules[];
};

_Static_assert(sizeof(struct section_record) == 24 && sizeof(struct call_record) == 16, "the layout has changed");
