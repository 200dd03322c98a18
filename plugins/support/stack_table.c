#include "plugins/support/stack_table.h"

#include "common/text.h"
#include "proto/message.h"

enum {
    FIRST_STACK = 16,

    // StackDefinitions
    FIELD_STRINGS = 1,
    FIELD_MODULES = 2,
    FIELD_FRAMES = 3,
    FIELD_STACKS = 4,
    FIELD_THREADS = 5,
    // StackStrings, StackFrames and StackNodes
    FIELD_FIRST_ID = 1,
    FIELD_FIRST_COLUMN = 2,
};

#define ALL_KINDS(table)                                                                                               \
    {                                                                                                                  \
        &(table)->strings, &(table)->modules, &(table)->frames, &(table)->stacks, &(table)->threads                    \
    }

void stack_table_init(struct stack_table *table)
{
    *table = (struct stack_table){ 0 };
    struct stack_ids *kinds[] = ALL_KINDS(table);
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        kinds[i]->next = kinds[i]->first_valid = kinds[i]->first_pending = kinds[i] == &table->stacks ? FIRST_STACK : 1;
}

void stack_table_deinit(struct stack_table *table)
{
    struct stack_ids *kinds[] = ALL_KINDS(table);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        map_deinit(&kinds[i]->by_key);
        for (size_t column = 0; column < COUNT_OF(kinds[i]->columns); column++)
            buf_deinit(&kinds[i]->columns[column]);
    }
}

static uint32_t new_id(struct stack_table *table, struct stack_ids *ids)
{
    table->failed |= ids->next == UINT32_MAX;
    return table->failed ? 0 : ids->next++;
}

// True if the key is new, so that its row must be added.
static bool intern(struct stack_table *table, struct stack_ids *ids, uint64_t key, uint32_t *id)
{
    uint64_t *slot = map_slot(&ids->by_key, key);
    table->failed |= !slot;
    bool is_new = slot && !*slot;
    if (is_new)
        *slot = new_id(table, ids);
    *id = slot ? (uint32_t)*slot : 0;
    return is_new;
}

// Strings and frames are known by a seeded 64-bit hash, which spares keeping them.
uint32_t stack_table_string(struct stack_table *table, struct bytes text)
{
    uint32_t id;
    if (intern(table, &table->strings, hash_bytes(text.data, text.size), &id))
        pb_put_text(&table->strings.columns[0], FIELD_FIRST_COLUMN, text.data, text.size);
    return id;
}

uint32_t stack_table_frame(struct stack_table *table, uint32_t module, uint64_t address, const char *name,
                           uint64_t offset)
{
    uint32_t id;
    const uint64_t row[] = { module, address, name ? stack_table_string(table, bytes_of_string(name)) : 0, offset };
    if (intern(table, &table->frames, hash_bytes(row, sizeof row), &id)) {
        for (size_t i = 0; i < COUNT_OF(row); i++)
            pb_append_varint(&table->frames.columns[i], row[i]);
    }
    return id;
}

uint32_t stack_table_stack(struct stack_table *table, uint32_t caller, uint32_t frame)
{
    uint32_t id;
    if (intern(table, &table->stacks, (uint64_t)caller << 32 | frame, &id)) {
        pb_append_varint(&table->stacks.columns[0], id - caller);
        pb_append_varint(&table->stacks.columns[1], frame);
    }
    return id;
}

uint32_t stack_table_add_module(struct stack_table *table, Pb__StackModule *module)
{
    module->id = new_id(table, &table->modules);
    message_put(&table->modules.columns[0], FIELD_MODULES, &module->base);
    return module->id;
}

uint32_t stack_table_add_thread(struct stack_table *table, Pb__StackThread *thread)
{
    thread->id = new_id(table, &table->threads);
    message_put(&table->threads.columns[0], FIELD_THREADS, &thread->base);
    return thread->id;
}

size_t stack_table_pending(const struct stack_table *table)
{
    const struct stack_ids *kinds[] = ALL_KINDS(table);
    size_t size = 0;
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        for (size_t column = 0; column < COUNT_OF(kinds[i]->columns); column++)
            size += kinds[i]->columns[column].size;
    }
    return size;
}

// With `field` 0 the first column holds whole messages. With `packed` 0 it holds whole fields of one message.
static void take_kind(struct stack_ids *ids, struct buf *out, uint32_t field, uint32_t packed)
{
    if (ids->first_pending == ids->next)
        return;
    size_t message = field ? pb_begin(out, field) : 0;
    if (field)
        pb_put_uint(out, FIELD_FIRST_ID, ids->first_pending);
    for (uint32_t i = 0; i < MAX(packed, 1); i++) {
        struct buf *column = &ids->columns[i];
        if (packed)
            pb_put_head(out, FIELD_FIRST_COLUMN + i, PB_BYTES, column->size);
        buf_append(out, column->data, column->size);
        out->failed |= column->failed;
        buf_clear(column);
    }
    if (field)
        pb_end(out, message);
    ids->first_pending = ids->next;
}

struct sonde_error *stack_table_take(struct stack_table *table, struct buf *out, uint32_t field)
{
    if (stack_table_pending(table)) {
        size_t message = pb_begin(out, field);
        take_kind(&table->strings, out, FIELD_STRINGS, 0);
        take_kind(&table->modules, out, 0, 0);
        take_kind(&table->frames, out, FIELD_FRAMES, 4);
        take_kind(&table->stacks, out, FIELD_STACKS, 2);
        take_kind(&table->threads, out, 0, 0);
        pb_end(out, message);
    }
    if (table->failed || out->failed)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED, "no memory, or no id, is left for another stack");
    return NULL;
}

void stack_table_renew(struct stack_table *table)
{
    struct stack_ids *kinds[] = ALL_KINDS(table);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        map_clear(&kinds[i]->by_key);
        kinds[i]->first_valid = kinds[i]->next;
    }
}
