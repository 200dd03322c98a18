// Interns strings, frames and stacks, and encodes what is new as the StackDefinitions of stack.proto.
//
// Running out of memory or of ids is sticky: ids are then 0, and stack_table_take() fails.
#pragma once

#include "common/error.h"
#include "common/map.h"
#include "proto/pb.h"
#include "proto/stack.pb-c.h"

// One kind of definition.
struct stack_ids {
    uint32_t next;
    uint32_t first_valid;   // Those before it belong to past generations.
    uint32_t first_pending; // Those before it have been taken.
    struct map by_key;
    struct buf columns[4];
};

struct stack_table {
    struct stack_ids strings, modules, frames, stacks, threads;
    bool failed;
};

void stack_table_init(struct stack_table *table);
void stack_table_deinit(struct stack_table *table);

uint32_t stack_table_string(struct stack_table *table, struct bytes text);

// `name` may be NULL.
uint32_t stack_table_frame(struct stack_table *table, uint32_t module, uint64_t address, const char *name,
                           uint64_t offset);

// The stack that is `frame` called from `caller`, which is a stack or a StackEnd.
uint32_t stack_table_stack(struct stack_table *table, uint32_t caller, uint32_t frame);

// These two set the message's id. The caller keeps it, and asks stack_id_is_valid() before each use.
// Their strings must be UTF-8.
uint32_t stack_table_add_module(struct stack_table *table, Pb__StackModule *module);
uint32_t stack_table_add_thread(struct stack_table *table, Pb__StackThread *thread);

static inline bool stack_id_is_valid(const struct stack_ids *ids, uint32_t id)
{
    return id >= ids->first_valid;
}

// About how many bytes stack_table_take() would append.
size_t stack_table_pending(const struct stack_table *table);

// Appends the new definitions, if there are any, as a field of an enclosing message.
struct sonde_error *stack_table_take(struct stack_table *table, struct buf *out, uint32_t field);

// Begins a new generation, after stack_table_take(): all ids so far become invalid.
void stack_table_renew(struct stack_table *table);
