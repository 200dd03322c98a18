// The latest values of one figure. NAN stands for a value that is not known. Zero is a valid empty history.
#pragma once

#include <math.h>

#include "common/base.h"

enum {
    HISTORY_LENGTH = 512
};

struct history {
    double values[HISTORY_LENGTH];
    size_t next, count;
};

static inline void history_add(struct history *history, double value)
{
    history->values[history->next] = value;
    history->next = (history->next + 1) % HISTORY_LENGTH;
    history->count = MIN(history->count + 1, HISTORY_LENGTH);
}

// The latest value has the age 0.
static inline double history_at(const struct history *history, size_t age)
{
    return age < history->count ? history->values[(history->next + HISTORY_LENGTH - 1 - age) % HISTORY_LENGTH] : NAN;
}

// Of the latest `count` values; 0 if none is known.
static inline double history_peak(const struct history *history, size_t count)
{
    double peak = 0;
    for (size_t age = 0; age < count; age++)
        if (history_at(history, age) > peak)
            peak = history_at(history, age);
    return peak;
}
