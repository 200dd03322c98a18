// Tells the allocator's frames from those of its callers.
#include "client/analysis/track/heap.h"

static bool starts_with_any(const char *text, const char *const *prefixes)
{
    for (; text && *prefixes; prefixes++)
        if (strncmp(text, *prefixes, strlen(*prefixes)) == 0)
            return true;
    return false;
}

static bool is_allocator(const struct trace *trace, const struct stack_function *function)
{
    static const char *const hook_libraries[] = { "libsonde-heap", "libsonde-agent", "libnative_hook", NULL };
    static const char *const operators[] = { "operator new", "operator delete", NULL };
    static const char *const prefixes[] = { "", "__", "__libc_", "__GI___libc_" };
    static const char *const names[] = { "malloc",  "calloc",   "realloc",       "reallocarray",   "valloc",
                                         "pvalloc", "memalign", "aligned_alloc", "posix_memalign", "free",
                                         "cfree",   "mmap",     "mmap64",        "mremap",         "munmap" };
    const char *name = strings_get(&trace->strings, function->name);
    for (size_t i = 0; name && i < COUNT_OF(prefixes); i++) {
        size_t length = strlen(prefixes[i]);
        for (size_t k = 0; k < COUNT_OF(names) && strncmp(name, prefixes[i], length) == 0; k++)
            if (strcmp(name + length, names[k]) == 0)
                return true;
    }
    return starts_with_any(name, operators) ||
           starts_with_any(strings_get(&trace->strings, stacks_module_at(trace, function->module)->name),
                           hook_libraries);
}

row_id heap_trim_stack(const struct trace *trace, row_id stack)
{
    const struct stacks *stacks = trace->stacks;
    for (row_id id = stack; id != NO_ROW; id = stacks->nodes.items[id].parent) {
        const struct stack_node *node = &stacks->nodes.items[id];
        if (stacks->frames.items[node->frame].inlined)
            continue;
        if (node->parent == NO_ROW || !is_allocator(trace, stacks_function_of(trace, node->frame)))
            break;
        stack = node->parent;
    }
    return stack;
}
