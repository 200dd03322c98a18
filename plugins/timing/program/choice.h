// Which functions of a module the include and exclude rules choose.
#pragma once

#include "plugins/timing/rings.h"

struct choice {
    bool by_default;
    const uint8_t *exceptions; // A bit for each byte of the module's code, or NULL. It is never freed.
};

// `settings` are a struct calls_settings. Names are read from the file at `path`, once for all threads.
struct choice choice_make(struct bytes settings, const struct call_module *module, const char *path, size_t code_size);

static inline bool choice_has(const struct choice *choice, uintptr_t offset)
{
    return choice->by_default != (choice->exceptions && choice->exceptions[offset / 8] >> offset % 8 & 1);
}
