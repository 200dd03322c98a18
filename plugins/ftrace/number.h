// Integers as the kernel lays them out: in this machine's byte order, at any alignment.
#pragma once

#include <string.h>

#include "common/base.h"

static inline bool number_has_size(size_t size)
{
    return size == 1 || size == 2 || size == 4 || size == 8;
}

// A signed one is extended to 64 bits.
static inline uint64_t number_load(const uint8_t *from, size_t size, bool is_signed)
{
    uint16_t half;
    uint32_t word;
    uint64_t whole;
    switch (size) {
    case 1:
        return is_signed ? (uint64_t)(int8_t)*from : *from;
    case 2:
        memcpy(&half, from, sizeof half);
        return is_signed ? (uint64_t)(int16_t)half : half;
    case 4:
        memcpy(&word, from, sizeof word);
        return is_signed ? (uint64_t)(int32_t)word : word;
    default:
        memcpy(&whole, from, sizeof whole);
        return whole;
    }
}
