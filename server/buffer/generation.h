// One generation of a source's definitions: encoded records with consecutive numbers, kept until it is dropped whole.
#pragma once

#include "common/buf.h"
#include "common/clock.h"
#include "common/vec.h"

#define GENERATION_YOUTH (60 * NS_PER_S)

struct generation {
    uint32_t id;
    uint64_t first;     // The number of its first definition.
    struct buf records; // Back to back.
    VEC(uint32_t) ends; // Where each of them ends.
    uint64_t began;     // The time of its first definition.
    size_t size_when_young;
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
static inline bool generation_add(struct generation *generation, struct bytes head, struct bytes payload, uint64_t now)
{
    if (!vec_reserve(&generation->ends, 1) || !buf_reserve(&generation->records, head.size + payload.size))
        return false;
    buf_append(&generation->records, head.data, head.size);
    buf_append(&generation->records, payload.data, payload.size);
    if (!generation->ends.count)
        generation->began = now;
    if (now - generation->began < GENERATION_YOUTH)
        generation->size_when_young = generation->records.size;
    return vec_push(&generation->ends, (uint32_t)generation->records.size);
}

// What is in use gets defined early. The slow growth after that is mostly threads and processes that are long gone.
static inline bool generation_is_stale(const struct generation *generation)
{
    return generation->records.size / 4 > generation->size_when_young;
}

static inline struct bytes generation_get(const struct generation *generation, uint64_t number)
{
    size_t index = (size_t)(number - generation->first), start = index ? generation->ends.items[index - 1] : 0;
    return (struct bytes){ generation->records.data + start, generation->ends.items[index] - start };
}
