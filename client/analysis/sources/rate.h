// Rates from the running totals that polled plugins send.
#pragma once

#include "client/analysis/trace.h"

// Per second, as a cell. A total that fell was reset, and its rate is not known.
static inline int64_t rate_cell(uint64_t before, uint64_t now, int64_t dur)
{
    return now >= before && dur > 0 ? real_cell((double)(now - before) * (double)NS_PER_S / (double)dur) : NO_VALUE;
}
