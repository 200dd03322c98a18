// The hooks of C++ new and delete.
//
// The C++ library's own, and most that programs write, end in malloc() and free(): those are only forwarded to.
// A replacement allocator's take a short cut, so they are reported here.
#include <dlfcn.h>

#include "plugins/heap/preload/hooks.h"
#include "plugins/heap/preload/thread.h"

#if __SIZEOF_SIZE_T__ == 8
#define SIZE "m"
#else
#define SIZE "j"
#endif
#define ALIGNED "St11align_val_t"
#define NOTHROW "RKSt9nothrow_t"

// Every form takes at most three words in registers, so one signature forwards them all.
typedef void *operator_fn(uintptr_t, uintptr_t, uintptr_t);

enum route {
    UNDECIDED,
    FORWARDED,
    REPORTED,
};

struct operator_hook {
    operator_fn *original;
    _Atomic enum route route;
};

static void **original_of_malloc(void)
{
    return heap_c_hooks[0].original;
}

// If only a library that was opened with RTLD_LOCAL uses C++, the operator is in that library's scope alone.
static void *find_operator(const char *symbol, const void *caller)
{
    void *found = dlsym(RTLD_NEXT, symbol);
    Dl_info module;
    const char *const libraries[] = { dladdr(caller, &module) ? module.dli_fname : NULL, "libstdc++.so.6",
                                      "libc++.so.1" };
    for (size_t i = 0; i < COUNT_OF(libraries) && !found; i++) {
        void *library = libraries[i] && *libraries[i] ? dlopen(libraries[i], RTLD_LAZY | RTLD_NOLOAD) : NULL;
        found = library ? dlsym(library, symbol) : NULL;
    }
    return found;
}

static __attribute__((noinline)) void decide(struct operator_hook *hook, const char *symbol, const void *caller)
{
    bool was_busy = heap_is_busy;
    heap_is_busy = true;
    if (!hook->original)
        hook->original = (operator_fn *)find_operator(symbol, caller);
    void *allocate = *original_of_malloc() ? *original_of_malloc() : dlsym(RTLD_NEXT, "malloc");
    Dl_info own, allocator;
    bool is_allocators =
        dladdr((void *)hook->original, &own) && dladdr(allocate, &allocator) && own.dli_fbase == allocator.dli_fbase;
    heap_is_busy = was_busy;
    // A program with a C++ library linked in may have no other operator than ours.
    hook->route = is_allocators || !hook->original ? REPORTED : FORWARDED;
}

// An exception must not pass through a busy hook, so the original, which may throw, only gets what has failed here.
ALWAYS_INLINE void *allocate(const struct operator_hook *hook, bool is_aligned, uintptr_t size, uintptr_t second,
                             uintptr_t third)
{
    if (hook->route == REPORTED && (agent_is_wanted(AGENT_HEAP) || !hook->original)) {
        void *block = is_aligned ? aligned_alloc(second, roundup(size, second)) : malloc(size);
        if (block || !hook->original)
            return block;
    }
    return hook->original(size, second, third);
}

ALWAYS_INLINE void *release(const struct operator_hook *hook, bool is_aligned, uintptr_t block, uintptr_t second,
                            uintptr_t third)
{
    if (!hook->original) {
        free((void *)block);
        return NULL;
    }
    struct agent_writer *writer = hook->route == REPORTED ? heap_enter() : NULL;
    if (!writer)
        return hook->original(block, second, third);
    heap_report_free(writer, (void *)block);
    hook->original(block, second, third);
    heap_leave();
    return NULL;
}

// clang-format off
#define FORMS(X, name, new, delete)                                                     \
    X(new_##name, new SIZE, allocate, false)                                            \
    X(new_##name##_nothrow, new SIZE NOTHROW, allocate, false)                          \
    X(new_##name##_aligned, new SIZE ALIGNED, allocate, true)                           \
    X(new_##name##_aligned_nothrow, new SIZE ALIGNED NOTHROW, allocate, true)           \
    X(delete_##name, delete, release, false)                                            \
    X(delete_##name##_sized, delete SIZE, release, false)                               \
    X(delete_##name##_nothrow, delete NOTHROW, release, false)                          \
    X(delete_##name##_aligned, delete ALIGNED, release, true)                           \
    X(delete_##name##_sized_aligned, delete SIZE ALIGNED, release, true)                \
    X(delete_##name##_aligned_nothrow, delete ALIGNED NOTHROW, release, true)
#define OPERATORS(X) FORMS(X, object, "_Znw", "_ZdlPv") FORMS(X, array, "_Zna", "_ZdaPv")
// clang-format on

#define DEFINE(name, symbol, action, is_aligned)                                                                       \
    static struct operator_hook name;                                                                                  \
    AGENT_EXPORT operator_fn hook_##name __asm__(symbol);                                                              \
    void *hook_##name(uintptr_t first, uintptr_t second, uintptr_t third)                                              \
    {                                                                                                                  \
        if (UNLIKELY((name).route == UNDECIDED))                                                                       \
            decide(&(name), symbol, __builtin_return_address(0));                                                      \
        return action(&(name), is_aligned, first, second, third);                                                      \
    }
OPERATORS(DEFINE)

#define ROW(name, symbol, action, is_aligned) { symbol, (void *)hook_##name, (void **)&(name).original },
const struct heap_hook heap_cxx_hooks[] = { OPERATORS(ROW){ NULL } };
