// The symbols that nativehook sends along with bare addresses, for offline_symbolization.
#pragma once

#include "common/vec.h"
#include "proto/native_hook.pb-c.h"

// The top 24 bits of an address that is none.
enum {
    HEAP_PSEUDO_SHIFT = 40,
    HEAP_PSEUDO_SIZE = 0xffffff,
    HEAP_PSEUDO_FRAME = 0xfffffe
};

struct heap_function {
    uint64_t start, size;
    uint32_t name; // In `str_table`.
};

struct heap_symbol_table {
    Pb__SymbolTable *message; // Owned.
    VEC(struct heap_function) functions;
};

// Once `message` is set. False when memory runs out.
bool heap_symbol_table_index(struct heap_symbol_table *table);
void heap_symbol_table_deinit(struct heap_symbol_table *table);

struct heap_symbol {
    uint64_t address, start; // As the file was linked. `start` is 0 outside all functions.
    struct bytes name;
};

struct heap_symbol heap_symbol_table_find(const struct heap_symbol_table *table, uint64_t file_offset);
