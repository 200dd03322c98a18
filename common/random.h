#pragma once

#include <sys/random.h>

#include "common/clock.h"
#include "common/hash.h"

// A number that is never 0 and that nobody else will pick. Not for secrets: it does not wait for the entropy pool.
static inline uint64_t random_token(void)
{
    uint64_t token;
    if (getrandom(&token, sizeof token, GRND_NONBLOCK) != sizeof token)
        token = hash_u64(clock_boottime());
    return token | 1;
}
