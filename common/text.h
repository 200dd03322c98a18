// Text that came from somewhere else: making it safe to send and show, and guessing what a typo meant.
#pragma once

#include "common/buf.h"

static inline struct bytes bytes_of_string(const char *string)
{
    return (struct bytes){ (const uint8_t *)string, strlen(string) };
}

static inline bool bytes_equal_string(struct bytes bytes, const char *string)
{
    return bytes.size == strlen(string) && (!bytes.size || memcmp(bytes.data, string, bytes.size) == 0);
}

static inline bool text_starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

// The length of the well-formed UTF-8 character that `text` starts with, or 0 if there is none.
size_t text_decode_utf8(const uint8_t *text, size_t size, uint32_t *code_point);

bool text_is_utf8(const char *string);

// Turns each byte that is not UTF-8 into '?', in place. Protobuf clients refuse a message with such a string.
void text_repair_utf8(char *text, size_t size);

// Appends text that is safe on a terminal: control characters and stray bytes become escapes such as \n and \x1b.
void text_append_printable(struct buf *out, const void *text, size_t size);

// Two lower-case digits a byte.
void text_append_hex(struct buf *out, struct bytes bytes);

// Finds the candidate nearest to a mistyped name: start with `{ .wanted = name }`, offer each, then read `best`.
struct nearest {
    const char *wanted;
    const char *best; // One of the offered pointers; NULL until the first offer.
    size_t distance;  // Edits from `wanted` to `best`, ignoring case.
};

void nearest_offer(struct nearest *nearest, const char *candidate);

// Whether `best` is so near that it is probably what was meant.
bool nearest_is_close(const struct nearest *nearest);
