// Interned text. An id is also the string's row in data_dict. Zero is a valid empty pool.
#pragma once

#include "common/text.h"
#include "common/vec.h"

typedef uint32_t string_id; // 0 is NULL.

struct pooled_string {
    const char *text;
    uint32_t size, hash;
};

struct strings {
    VEC(struct pooled_string) all;
    string_id *slots;
    size_t slot_count; // A power of two.
    VEC(char *) blocks;
    char *next;
    size_t room;
    bool failed;
};

void strings_deinit(struct strings *strings);

// NULs and bytes that are not UTF-8 are stored as \xNN, so that every reader of the tables gets valid text.
string_id strings_intern(struct strings *strings, struct bytes text);

// 0 if it was never interned.
string_id strings_find(const struct strings *strings, struct bytes text);

// Terminated, and valid as long as the pool. NULL for id 0.
static inline const char *strings_get(const struct strings *strings, string_id id)
{
    return id && id < strings->all.count ? strings->all.items[id].text : NULL;
}

static inline struct bytes strings_bytes(const struct strings *strings, string_id id)
{
    const char *text = strings_get(strings, id);
    return (struct bytes){ (const uint8_t *)text, text ? strings->all.items[id].size : 0 };
}
