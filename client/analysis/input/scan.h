// Taking text apart. Each scan_ function takes what it finds off the front of `text`, and otherwise leaves it alone.
#pragma once

#include "common/text.h"

static inline bool bytes_start_with(struct bytes bytes, const char *prefix)
{
    return bytes.size >= strlen(prefix) && (!*prefix || memcmp(bytes.data, prefix, strlen(prefix)) == 0);
}

static inline void scan_skip(struct bytes *text, size_t size)
{
    if (size)
        *text = (struct bytes){ text->data + size, text->size - size };
}

static inline bool scan_literal(struct bytes *text, const char *literal)
{
    bool found = bytes_start_with(*text, literal);
    scan_skip(text, found ? strlen(literal) : 0);
    return found;
}

// Up to and including `delimiter`; `before` is what stood in front of it.
bool scan_until(struct bytes *text, const char *delimiter, struct bytes *before);

// The same, but without a delimiter it takes all.
struct bytes scan_field(struct bytes *text, const char *delimiter);

// With an optional minus. Base 10 also takes 0x. Values up to UINT64_MAX keep their bits.
bool scan_integer(struct bytes *text, unsigned base, int64_t *ret);

// A decimal such as -1.5 or 2e3, times ten to the `power`, without a detour through floating point.
bool scan_scaled(struct bytes *text, int power, int64_t *ret);

// Without the white space around it.
struct bytes bytes_trimmed(struct bytes text);

// All of `text` must be a finite number.
bool bytes_to_real(struct bytes text, double *ret);
