#include "plugins/ftrace/kernel_functions.h"

#include <limits.h>
#include <stdio.h>

// The list gives no sizes, so this keeps a pointer to data from being named after the last function before it.
#define LARGEST_FUNCTION (64 * KIB)

static int compare_addresses(const void *left, const void *right)
{
    const struct kernel_function *a = left, *b = right;
    return a->address != b->address ? (a->address > b->address) - (a->address < b->address)
                                    : (a->name > b->name) - (a->name < b->name);
}

// "ADDRESS TYPE NAME", and perhaps a tab and a module.
static bool add_line(struct kernel_functions *functions, const char *line)
{
    char *rest;
    struct kernel_function function = { strtoull(line, &rest, 16), (uint32_t)functions->names.size };
    if (!function.address || strlen(rest) < 4 || !strchr("tTwW", rest[1]) || strncmp(rest + 3, "__pfx_", 6) == 0)
        return true;
    buf_append(&functions->names, rest + 3, strcspn(rest + 3, "\t\n"));
    buf_append_byte(&functions->names, '\0');
    return !functions->names.failed && vec_push(&functions->sorted, function);
}

struct sonde_error *kernel_functions_load(struct kernel_functions *functions, const char *root)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/proc/kallsyms", root);
    FILE *file = fopen(path, "re");
    if (!file)
        return sonde_error_errno("open %s", path);
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    bool added = true;
    while (added && getline(&line, &capacity, file) > 0)
        added = add_line(functions, line);
    fclose(file);
    vec_sort(&functions->sorted, compare_addresses);
    return added ? NULL : sonde_error_no_memory();
}

void kernel_functions_deinit(struct kernel_functions *functions)
{
    vec_deinit(&functions->sorted);
    buf_deinit(&functions->names);
}

const struct kernel_function *kernel_functions_find(const struct kernel_functions *functions, uint64_t address)
{
    size_t low = 0, high = functions->sorted.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (functions->sorted.items[middle].address <= address)
            low = middle + 1;
        else
            high = middle;
    }
    const struct kernel_function *function = low ? &functions->sorted.items[low - 1] : NULL;
    return function && address - function->address < LARGEST_FUNCTION ? function : NULL;
}
