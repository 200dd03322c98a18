// The plain fields of a perf.data, which we read in little-endian order only.
#pragma once

#include "common/stack/cursor.h"
#include "common/text.h"

#define KERNEL_PATH "[kernel.kallsyms]"

static inline struct cursor cursor_over(struct bytes bytes)
{
    return (struct cursor){ bytes.data, bytes.data + bytes.size };
}

static inline struct bytes cursor_rest(struct cursor cursor)
{
    return (struct bytes){ cursor.next, cursor_left(&cursor) };
}

static inline uint32_t take_u32(struct cursor *cursor)
{
    return (uint32_t)cursor_uint(cursor, sizeof(uint32_t));
}

static inline uint64_t take_u64(struct cursor *cursor)
{
    return cursor_uint(cursor, sizeof(uint64_t));
}

static inline struct cursor take_array(struct cursor *cursor, uint64_t count, size_t item_size)
{
    return cursor_take(cursor, count > UINT32_MAX ? UINT64_MAX : count * item_size);
}

// What comes before the first NUL.
static inline struct bytes padded_text(struct cursor cursor)
{
    struct bytes text = cursor_rest(cursor);
    return (struct bytes){ text.data, text.size ? strnlen((const char *)text.data, text.size) : 0 };
}

// One that has its size in front.
static inline struct bytes take_text(struct cursor *cursor)
{
    return padded_text(cursor_take(cursor, take_u32(cursor)));
}
