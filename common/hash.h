// Fast hashes for tables. Keys come from untrusted input, so the seed differs in every process.
#pragma once

#include <string.h>

#include "common/base.h"

extern uint64_t hash_seed;

static inline uint64_t hash_mix(uint64_t value)
{
    value = (value ^ value >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    value = (value ^ value >> 29) * UINT64_C(0xbf58476d1ce4e5b9);
    return value ^ value >> 32;
}

static inline uint64_t hash_u64(uint64_t value)
{
    return hash_mix(value ^ hash_seed);
}

uint64_t hash_bytes(const void *data, size_t size);
