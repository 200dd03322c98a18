#include "plugins/http/program/transfers.h"

#include <stdatomic.h>

#include "common/clock.h"

enum {
    BUCKET_BITS = 10,
    BUCKET_SIZE = 32,
};

// Only the pages that are used take memory.
static struct transfer buckets[1 << BUCKET_BITS][BUCKET_SIZE];

static struct transfer *bucket_of(const void *easy)
{
    return buckets[(uint64_t)(uintptr_t)easy * 0x9e3779b97f4a7c15 >> (64 - BUCKET_BITS)];
}

struct transfer *transfer_find(const void *easy)
{
    struct transfer *bucket = bucket_of(easy);
    for (size_t i = 0; easy && i < BUCKET_SIZE; i++)
        if (bucket[i].easy == easy)
            return &bucket[i];
    return NULL;
}

struct transfer *transfer_add(void *easy)
{
    static _Atomic uint32_t count;
    struct transfer *bucket = bucket_of(easy);
    for (struct transfer *transfer = bucket; transfer < bucket + BUCKET_SIZE; transfer++) {
        void *none = NULL;
        if (!atomic_compare_exchange_strong(&transfer->easy, &none, easy))
            continue;
        transfer->start = clock_boottime();
        transfer->id = count++ % UINT32_MAX + 1;
        transfer->is_performed = transfer->is_announced = false;
        transfer->bodies = NULL;
        return transfer;
    }
    return NULL;
}

void transfer_remove(struct transfer *transfer)
{
    transfer->easy = NULL;
}
