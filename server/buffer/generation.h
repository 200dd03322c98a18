// One generation of a source's definitions: encoded records with consecutive numbers, kept until it is dropped whole.
#pragma once

#include "common/buf.h"
#include "common/vec.h"

struct generation {
    uint32_t id;
    uint64_t first;     // The number of its first definition.
    struct buf records; // Back to back.
    VEC(uint32_t) ends; // Where each of them ends.
};

static inline void generation_deinit(struct generation *generation)
{
    buf_deinit(&generation->records);
    vec_deinit(&generation->ends);
}

// The number of its last definition; `first` - 1 while it is empty.
static inline uint64_t generation_last(const struct generation *generation)
{
    return generation->first + generation->ends.count - 1;
}

// False when memory runs out.
static inline bool generation_add(struct generation *generation, struct bytes head, struct bytes payload)
{
    if (!vec_reserve(&generation->ends, 1) || !buf_reserve(&generation->records, head.size + payload.size))
        return false;
    buf_append(&generation->records, head.data, head.size);
    buf_append(&generation->records, payload.data, payload.size);
    return vec_push(&generation->ends, (uint32_t)generation->records.size);
}

static inline struct bytes generation_get(const struct generation *generation, uint64_t number)
{
    size_t index = (size_t)(number - generation->first), start = index ? generation->ends.items[index - 1] : 0;
    return (struct bytes){ generation->records.data + start, generation->ends.items[index] - start };
}
