// Names of functions by address. Zero is a valid empty table: add to it, sort it, then look things up.
#pragma once

#include "common/buf.h"
#include "common/vec.h"

struct symbol {
    const char *name; // Any bytes but NUL, still mangled. The table owns it.
    uint64_t start;
};

struct symbol_entry {
    uint64_t start;
    uint32_t size;
    uint32_t name : 30; // An offset into `names`.
    uint32_t rank : 2;
};

struct symbol_table {
    VEC(struct symbol_entry) entries;
    struct buf names;
};

// Of several names for one address, the one with the fewest leading underscores is kept, and then the highest rank.
enum symbol_rank {
    SYMBOL_WEAK,
    SYMBOL_LOCAL,
    SYMBOL_GLOBAL,
};

void symbol_table_deinit(struct symbol_table *table);

// False when memory runs out.
bool symbol_table_add(struct symbol_table *table, uint64_t start, uint64_t size, struct bytes name,
                      enum symbol_rank rank);
void symbol_table_sort(struct symbol_table *table);

// For `index` below `entries.count`, in the order of addresses.
struct symbol symbol_table_at(const struct symbol_table *table, size_t index);

// The name is NULL unless a symbol's extent holds the address: a neighbour's name is never given.
struct symbol symbol_table_find(const struct symbol_table *table, uint64_t address);

// Fills and sorts an empty table with the functions in the text of /proc/kallsyms; each reaches to the next symbol.
// It stays empty if the kernel hid the addresses. False when memory runs out.
bool symbol_table_read_kallsyms(struct symbol_table *table, struct bytes text);
