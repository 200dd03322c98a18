// The modules that one thread has called into. Each is announced in its ring before its first function.
#pragma once

#include "plugins/agent/runtime/agent.h"
#include "plugins/timing/program/choice.h"

struct module {
    uintptr_t start, size;
    struct choice choice;
    uint8_t number;
};

// Starts as zero.
struct module_list {
    struct module recent;
    uint32_t count; // Numbers are used again once it passes CALLS_MAX_MODULES.
    struct module all[CALLS_MAX_MODULES];
};

// After a library was unloaded.
void module_list_forget(struct module_list *list);

const struct module *module_list_search(struct module_list *list, struct agent_writer *writer, uintptr_t function);

// Valid until the next call. NULL, with a loss counted, if the module is unknown or could not be announced.
static inline const struct module *module_list_find(struct module_list *list, struct agent_writer *writer,
                                                    uintptr_t function)
{
    if (LIKELY(function - list->recent.start < list->recent.size))
        return &list->recent;
    return module_list_search(list, writer, function);
}
