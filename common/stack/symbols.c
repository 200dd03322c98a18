#include "common/stack/symbols.h"

#include "common/procfs.h"

enum {
    MAX_NAME = 4096,
    MAX_NAME_BYTES = 1 << 29,
    // How far to look back for a function that encloses a smaller one.
    MAX_NESTING = 4,
    // The last symbol of the kernel or of a module must not claim the gap behind it.
    MAX_KERNEL_FUNCTION = 256 * 1024,
};

void symbol_table_deinit(struct symbol_table *table)
{
    vec_deinit(&table->entries);
    buf_deinit(&table->names);
}

bool symbol_table_add(struct symbol_table *table, uint64_t start, uint64_t size, struct bytes name,
                      enum symbol_rank rank)
{
    if (table->names.size > MAX_NAME_BYTES)
        return false;
    struct symbol_entry entry = { start, (uint32_t)MIN(size, UINT32_MAX), (uint32_t)table->names.size, rank };
    buf_append(&table->names, name.data, MIN(name.size, MAX_NAME));
    buf_append_byte(&table->names, 0);
    return !table->names.failed && vec_push(&table->entries, entry);
}

static const char *name_of(const struct symbol_table *table, const struct symbol_entry *entry)
{
    return (const char *)table->names.data + entry->name;
}

static int by_start(const void *left, const void *right)
{
    const struct symbol_entry *a = left, *b = right;
    return a->start != b->start ? (a->start > b->start) - (a->start < b->start) : (int)a->name - (int)b->name;
}

static bool is_better(const struct symbol_table *table, const struct symbol_entry *a, const struct symbol_entry *b)
{
    if (!a->size != !b->size)
        return a->size;
    size_t a_underscores = strspn(name_of(table, a), "_"), b_underscores = strspn(name_of(table, b), "_");
    if (a_underscores != b_underscores)
        return a_underscores < b_underscores;
    if (a->rank != b->rank)
        return a->rank > b->rank;
    return strlen(name_of(table, a)) < strlen(name_of(table, b));
}

static bool is_sorted(const struct symbol_table *table)
{
    for (size_t i = 1; i < table->entries.count; i++) {
        if (table->entries.items[i - 1].start > table->entries.items[i].start)
            return false;
    }
    return true;
}

void symbol_table_sort(struct symbol_table *table)
{
    if (!is_sorted(table))
        vec_sort(&table->entries, by_start);
    struct symbol_entry *entries = table->entries.items;
    size_t kept = 0;
    VEC_EACH(entry, &table->entries) {
        if (!kept || entries[kept - 1].start != entry->start)
            entries[kept++] = *entry;
        else if (is_better(table, entry, &entries[kept - 1]))
            entries[kept - 1] = *entry;
    }
    table->entries.count = kept;
}

struct symbol symbol_table_at(const struct symbol_table *table, size_t index)
{
    const struct symbol_entry *entry = &table->entries.items[index];
    return (struct symbol){ name_of(table, entry), entry->start };
}

struct symbol symbol_table_find(const struct symbol_table *table, uint64_t address)
{
    const struct symbol_entry *entries = table->entries.items;
    size_t low = 0, high = table->entries.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (entries[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    for (size_t back = 1; back <= MIN(low, MAX_NESTING); back++) {
        const struct symbol_entry *entry = &entries[low - back];
        if (address - entry->start < entry->size)
            return (struct symbol){ name_of(table, entry), entry->start };
    }
    return (struct symbol){ NULL, address };
}

// Padding in front of a function has a symbol of its own, in which nothing runs.
static bool is_padding(struct bytes name)
{
    return name.size > 6 && (memcmp(name.data, "__pfx_", 6) == 0 || memcmp(name.data, "__cfi_", 6) == 0);
}

bool symbol_table_read_kallsyms(struct symbol_table *table, struct bytes text)
{
    for (struct bytes line, type, name; proc_next_line(&text, &line);) {
        uint64_t address;
        if (!proc_next_hex(&line, &address) || !address || !proc_next_word(&line, &type) ||
            !proc_next_word(&line, &name) || !memchr("tTwW", type.data[0], 4) || is_padding(name))
            continue;
        enum symbol_rank rank = type.data[0] == 'T' ? SYMBOL_GLOBAL : type.data[0] == 't' ? SYMBOL_LOCAL : SYMBOL_WEAK;
        if (!symbol_table_add(table, address, MAX_KERNEL_FUNCTION, name, rank))
            return false;
    }
    symbol_table_sort(table); // A later start wins a lookup, so each symbol ends where the next begins.
    return true;
}
