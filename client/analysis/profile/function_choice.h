// The function that a user means by a name.
#pragma once

#include "client/analysis/track/stacks.h"

struct function_choice {
    bool *chosen; // By function: its overloads, and its namesakes in other modules, too.
    const char *name;
};

// `wanted` is a whole name or symbol, a name without its parameters, or a part that only one name has.
struct sonde_error *function_choice_init(struct function_choice *choice, const struct trace *trace, const char *wanted);
void function_choice_deinit(struct function_choice *choice);
