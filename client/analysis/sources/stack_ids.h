// Turns the ids of a source that sends StackDefinitions (stack.proto) into rows of the trace.
#pragma once

#include "client/analysis/track/stacks.h"
#include "common/stack/unwind.h"
#include "proto/stack.pb-c.h"

struct defined_thread {
    int32_t pid, tid;
    string_id name, process_name;
    int64_t process_start;
    row_id itid; // NO_ROW until it is first used.
};

struct defined_stack {
    row_id stack; // NO_ROW for one without frames.
    enum stack_end end;
};

// Starts as zero.
struct stack_ids {
    struct map strings, modules, locations, stacks, thread_numbers;
    VEC(struct defined_thread) threads;
};

void stack_ids_deinit(struct stack_ids *ids);

// These give false for damage, and for an id that was never defined.
bool stack_ids_define(struct stack_ids *ids, struct trace *trace, const Pb__StackDefinitions *definitions);
bool stack_ids_stack(const struct stack_ids *ids, struct trace *trace, uint32_t id, struct defined_stack *ret);

// A thread takes two steps, because tasks are looked up in time order: its number when a record is decoded, and its
// itid when the sorter hands the event over.
bool stack_ids_thread_number(const struct stack_ids *ids, uint32_t id, uint32_t *ret);
row_id stack_ids_itid(struct stack_ids *ids, struct trace *trace, uint32_t number);
