// Reads little-endian data out of a section. A read past the end gives 0 and sets `failed`, which stays set.
#pragma once

#include <string.h>

#include "common/stack/rule.h"

struct cursor {
    const uint8_t *next, *end;
    uint64_t address; // Of `next`.
    bool failed;
};

static inline struct cursor cursor_at(const struct unwind_section *section, uint64_t address)
{
    uint64_t offset = address - section->address;
    if (offset >= section->size)
        return (struct cursor){ .failed = true };
    return (struct cursor){ section->data + offset, section->data + section->size, address, false };
}

static inline size_t cursor_left(const struct cursor *cursor)
{
    return (size_t)(cursor->end - cursor->next);
}

static inline void cursor_fail(struct cursor *cursor)
{
    cursor->next = cursor->end;
    cursor->failed = true;
}

// Splits off the next `size` bytes.
static inline struct cursor cursor_take(struct cursor *cursor, uint64_t size)
{
    if (cursor->failed || size > cursor_left(cursor)) {
        cursor_fail(cursor);
        return *cursor;
    }
    struct cursor part = { cursor->next, cursor->next, cursor->address, false };
    if (size) // An empty cursor may have no memory to point into.
        part.end = cursor->next += size;
    cursor->address += size;
    return part;
}

// `size` is 1, 2, 4 or 8.
static inline uint64_t cursor_uint(struct cursor *cursor, size_t size)
{
    uint64_t value = 0;
    struct cursor part = cursor_take(cursor, size);
    if (!part.failed)
        memcpy(&value, part.next, size);
    return value;
}

static inline int64_t sign_extend(uint64_t value, unsigned bits)
{
    return (int64_t)(value << (64 - bits)) >> (64 - bits);
}

static inline int64_t cursor_int(struct cursor *cursor, size_t size)
{
    return sign_extend(cursor_uint(cursor, size), 8 * (unsigned)size);
}

static inline uint64_t cursor_leb(struct cursor *cursor, bool is_signed)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint64_t byte = cursor_uint(cursor, 1);
        value |= (byte & 0x7f) << shift;
        if (byte < 0x80)
            return is_signed && shift < 57 ? (uint64_t)sign_extend(value, shift + 7) : value;
    }
    cursor_fail(cursor);
    return 0;
}

static inline uint64_t cursor_uleb(struct cursor *cursor)
{
    return cursor_leb(cursor, false);
}

// Two's complement, so that sums of hostile numbers wrap instead of overflowing.
static inline uint64_t cursor_sleb(struct cursor *cursor)
{
    return cursor_leb(cursor, true);
}
