// Hooks on the functions of a library that may be linked, loaded late, looked up with dlsym(), or there twice.
//
//     AGENT_HOOK(int, draw, (void *canvas), (canvas))
//     {
//         return real(canvas);
//     }
//
// This exports draw(), which finds the function that its caller would have reached. dlsym() hands out entries instead,
// each of which stands for one real function, so a wrapper library that calls a driver of the same name is no loop.
// Each preloaded library links its own copy of hook.c.
#pragma once

#include "plugins/agent/runtime/agent.h"

enum {
    HOOK_ENTRIES = 4, // Further libraries with the function run unseen.
    HOOK_CALLERS = 32,
};

struct hook {
    const char *name;
    void *exported, *entries[HOOK_ENTRIES];
    void *_Atomic reals[HOOK_ENTRIES];
    _Atomic uint64_t callers[HOOK_CALLERS]; // A return address times HOOK_ENTRIES, plus its index into `reals`.
    _Atomic unsigned next_caller;
};

// The library's own list. It ends with NULL.
extern struct hook *const hooks[];

// NULL if no library has the function.
void *hook_real(struct hook *hook, const void *caller);

// What to hand out for a function that was looked up by name: an entry if it is hooked, and else `function`.
void *hook_wrap(const char *name, void *function);

// A function of the library that `neighbour` is in, or NULL. It allocates, and clears dlerror().
void *hook_sibling(const void *neighbour, const char *name);

#define HOOK_LIST_(...) __VA_ARGS__
#define HOOK_ENTRY_(type, name, index, parameters, arguments)                                                          \
    static type name##_entry##index parameters                                                                         \
    {                                                                                                                  \
        return on_##name((name##_fn *)name##_hook.reals[index], HOOK_LIST_ arguments);                                 \
    }

// A caller that has no real function, through a weak reference, gets 0.
#define AGENT_HOOK(type, name, parameters, arguments)                                                                  \
    typedef type name##_fn parameters;                                                                                 \
    static struct hook name##_hook;                                                                                    \
    static type on_##name(name##_fn *real, HOOK_LIST_ parameters);                                                     \
    HOOK_ENTRY_(type, name, 0, parameters, arguments)                                                                  \
    HOOK_ENTRY_(type, name, 1, parameters, arguments)                                                                  \
    HOOK_ENTRY_(type, name, 2, parameters, arguments)                                                                  \
    HOOK_ENTRY_(type, name, 3, parameters, arguments)                                                                  \
    AGENT_EXPORT name##_fn name;                                                                                       \
    type name parameters                                                                                               \
    {                                                                                                                  \
        name##_fn *real = (name##_fn *)hook_real(&name##_hook, __builtin_return_address(0));                           \
        return real ? on_##name(real, HOOK_LIST_ arguments) : (type)0;                                                 \
    }                                                                                                                  \
    static name##_fn name##_own __attribute__((alias(#name)));                                                         \
    static struct hook name##_hook = { #name,                                                                          \
                                       name##_own,                                                                     \
                                       { name##_entry0, name##_entry1, name##_entry2, name##_entry3 } };               \
    static type on_##name(name##_fn *real, HOOK_LIST_ parameters)
