#include "common/hash.h"

#include <sys/auxv.h>

uint64_t hash_seed;

__attribute__((constructor)) static void seed_from_kernel(void)
{
    // Sixteen random bytes that every process gets, even before the entropy pool is ready.
    const void *random = (const void *)getauxval(AT_RANDOM);
    uint64_t halves[2] = { 0 };
    if (random)
        memcpy(halves, random, sizeof halves);
    hash_seed = hash_mix(halves[0]) ^ halves[1];
}

uint64_t hash_bytes(const void *data, size_t size)
{
    const uint8_t *next = data;
    uint64_t hash = hash_seed ^ size, word;
    for (; size >= sizeof word; next += sizeof word, size -= sizeof word) {
        memcpy(&word, next, sizeof word);
        hash = hash_mix(hash ^ word);
    }
    for (word = 0; size; size--)
        word = word << 8 | *next++;
    return hash_mix(hash ^ word);
}
