// From a kernel's sample to the id of its stack: first its addresses, then their frames.
#pragma once

#include "plugins/perf/settings.h"
#include "plugins/perf/tasks.h"

struct stacks;

// Reads the kernel's symbols, if the client may see them.
struct sonde_error *stacks_create(const struct perf_settings *settings, struct modules *modules,
                                  struct stack_table *table, struct stacks **ret);
void stacks_destroy(struct stacks *stacks);

// Replaces the contents of `ret`. False when memory runs out.
bool stacks_unwind(struct stacks *stacks, struct process *process, const struct perf_event *event,
                   const struct record_sample *sample, struct raw_stack *ret);

// `time` is the sample's.
uint32_t stacks_intern(struct stacks *stacks, struct process *process, const struct raw_stack *stack, uint64_t time);
