// The kernel's functions, from /proc/kallsyms. Zero is a valid empty table.
#pragma once

#include "common/buf.h"
#include "common/error.h"
#include "common/vec.h"

struct kernel_function {
    uint64_t address;
    uint32_t name; // An offset in `names`.
};

struct kernel_functions {
    VEC(struct kernel_function) sorted;
    struct buf names;
};

// The table stays empty if the kernel hides its addresses.
struct sonde_error *kernel_functions_load(struct kernel_functions *functions, const char *root);
void kernel_functions_deinit(struct kernel_functions *functions);

// The function that holds `address`, or NULL.
const struct kernel_function *kernel_functions_find(const struct kernel_functions *functions, uint64_t address);

static inline const char *kernel_function_name(const struct kernel_functions *functions,
                                               const struct kernel_function *function)
{
    return (const char *)functions->names.data + function->name;
}
