// Small macros that every file may use, and scope-bound release of resources.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/param.h> // MIN, MAX
#include <unistd.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define MUST_USE __attribute__((warn_unused_result))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

// Bytes that somebody else owns.
struct bytes {
    const uint8_t *data;
    size_t size;
};

// `AUTO(name) x = NULL;` calls name_destroy(x) when x leaves its scope. The type's header says DEFINE_AUTO(name).
#define AUTO(name) __attribute__((cleanup(name##_cleanup))) struct name *
#define DEFINE_AUTO(name)                                                                                              \
    static inline void name##_cleanup(struct name **object)                                                            \
    {                                                                                                                  \
        name##_destroy(*object);                                                                                       \
    }

// `SCOPED(name) x = { 0 };` is the same for a struct on the stack, with name_deinit(&x).
#define SCOPED(name) __attribute__((cleanup(name##_deinit))) struct name

#define AUTO_FREE __attribute__((cleanup(free_pointer)))
#define AUTO_FD __attribute__((cleanup(close_fd))) int

// Hands a resource over: gives its value and leaves the variable empty.
#define TAKE(pointer)                                                                                                  \
    ({                                                                                                                 \
        __auto_type taken_ = (pointer);                                                                                \
        (pointer) = NULL;                                                                                              \
        taken_;                                                                                                        \
    })

static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

static inline void free_pointer(void *pointer)
{
    free(*(void **)pointer);
}

static inline void close_fd(int *fd)
{
    if (*fd >= 0)
        close(take_fd(fd));
}
