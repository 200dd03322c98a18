// The functions that libsonde-heap.so replaces. Preloaded, it does so by exporting their names. Loaded into a running
// program, it does nothing until that program's references are pointed at the hooks.
//
// Either way its constructor opens the agent's door, and the hooks only forward until a session's hub knocks there.
// They forward again once that session has ended, so the library can stay, and serve the next one.
#pragma once

#include <stddef.h>

struct heap_hook {
    const char *symbol;
    void *replacement;
    // What the replacement calls. While NULL, it is looked up with RTLD_NEXT on first use, which is right only for
    // a preloaded library: set it before redirecting.
    void **original;
};

// Each table ends with a NULL symbol.
extern const struct heap_hook heap_c_hooks[];   // malloc and its kin, mmap, munmap, mremap and dlclose.
extern const struct heap_hook heap_cxx_hooks[]; // new and delete.
