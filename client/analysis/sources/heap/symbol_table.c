#include "client/analysis/sources/heap/symbol_table.h"

#include <elf.h>

#include "proto/message.h"

static struct heap_function read_function(const uint8_t *entry, size_t size)
{
    union {
        Elf32_Sym narrow;
        Elf64_Sym wide;
    } symbol = { 0 };
    memcpy(&symbol, entry, size);
    if (size == sizeof symbol.wide && ELF64_ST_TYPE(symbol.wide.st_info) == STT_FUNC)
        return (struct heap_function){ symbol.wide.st_value, symbol.wide.st_size, symbol.wide.st_name };
    if (size == sizeof symbol.narrow && ELF32_ST_TYPE(symbol.narrow.st_info) == STT_FUNC)
        return (struct heap_function){ symbol.narrow.st_value, symbol.narrow.st_size, symbol.narrow.st_name };
    return (struct heap_function){ 0 };
}

static int compare_functions(const void *left, const void *right)
{
    const struct heap_function *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

bool heap_symbol_table_index(struct heap_symbol_table *table)
{
    const Pb__SymbolTable *message = table->message;
    size_t size = message->sym_entry_size;
    if (size != sizeof(Elf32_Sym) && size != sizeof(Elf64_Sym))
        return true;
    for (size_t at = 0; message->sym_table.len - at >= size; at += size) {
        struct heap_function function = read_function(message->sym_table.data + at, size);
        if (function.start && function.name < message->str_table.len && !vec_push(&table->functions, function))
            return false;
    }
    vec_sort(&table->functions, compare_functions);
    return true;
}

void heap_symbol_table_deinit(struct heap_symbol_table *table)
{
    message_destroy(table->message);
    vec_deinit(&table->functions);
}

struct heap_symbol heap_symbol_table_find(const struct heap_symbol_table *table, uint64_t file_offset)
{
    const Pb__SymbolTable *message = table->message;
    uint64_t address = file_offset + message->text_exec_vaddr - message->text_exec_vaddr_file_offset;
    size_t low = 0;
    for (size_t high = table->functions.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (table->functions.items[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    const struct heap_function *function = low ? &table->functions.items[low - 1] : NULL;
    if (!function || address - function->start > function->size)
        return (struct heap_symbol){ .address = address };
    const uint8_t *name = message->str_table.data + function->name;
    size_t length = strnlen((const char *)name, message->str_table.len - function->name);
    return (struct heap_symbol){ address, function->start, { name, length } };
}
