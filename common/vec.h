// A typed growing array. Zero is a valid empty vector. The macros evaluate `vec` more than once.
#pragma once

#include <string.h>

#include "common/base.h"

// An unnamed vector, for a field: `VEC(int) pids;`
#define VEC(type)                                                                                                      \
    struct {                                                                                                           \
        type *items;                                                                                                   \
        size_t count, capacity;                                                                                        \
    }

// A named one, to pass around or to use with SCOPED(): `VEC_TYPE(pid_vec, int)`
#define VEC_TYPE(name, type)                                                                                           \
    struct name {                                                                                                      \
        type *items;                                                                                                   \
        size_t count, capacity;                                                                                        \
    };                                                                                                                 \
    __attribute__((unused)) static inline void name##_deinit(struct name *vec)                                         \
    {                                                                                                                  \
        vec_deinit(vec);                                                                                               \
    }

#define vec_deinit(vec) (free((vec)->items), (vec)->items = NULL, (vec)->count = (vec)->capacity = 0)

// These two give false, and vec_add NULL, when memory runs out.
#define vec_reserve(vec, extra)                                                                                        \
    ((vec)->capacity - (vec)->count >= (size_t)(extra) ||                                                              \
     ((vec)->items = vec_grow((vec)->items, &(vec)->capacity, (vec)->count, (extra), sizeof *(vec)->items),            \
      (vec)->capacity - (vec)->count >= (size_t)(extra)))
#define vec_push(vec, ...) (vec_reserve(vec, 1) && ((vec)->items[(vec)->count++] = (__VA_ARGS__), true))

// Appends a zeroed item and gives its address.
#define vec_add(vec)                                                                                                   \
    ((__typeof__((vec)->items))(vec_reserve(vec, 1) ? memset(&(vec)->items[(vec)->count++], 0, sizeof *(vec)->items)   \
                                                    : NULL))

// Keeps the order of the rest.
#define vec_remove(vec, index)                                                                                         \
    ((void)memmove(&(vec)->items[index], &(vec)->items[(index) + 1], (--(vec)->count - (index)) * sizeof *(vec)->items))

#define vec_sort(vec, compare)                                                                                         \
    ((vec)->count > 1 ? qsort((vec)->items, (vec)->count, sizeof *(vec)->items, compare) : (void)0)

// `item` points at each element in turn.
#define VEC_EACH(item, vec)                                                                                            \
    for (__typeof__(*(vec)->items) *item = (vec)->items; item && item < (vec)->items + (vec)->count; item++)

// For vec_reserve. Gives the array, moved or not; leaves `capacity` alone if it cannot grow.
void *vec_grow(void *items, size_t *capacity, size_t count, size_t extra, size_t item_size);
