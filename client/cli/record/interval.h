// How often a polled source is read.
#pragma once

#include "client/cli/record/plan.h"
#include "common/clock.h"
#include "common/units.h"

static inline struct sonde_error *interval_parse(const char *text, uint64_t *ret)
{
    TRY(units_parse_duration(text, ret));
    if (*ret < NS_PER_MS || *ret > 86400 * NS_PER_S)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "it must be from 1ms to 1d");
    return NULL;
}

// `given` may be 0. The slowest source decides how late a live view is.
static inline uint64_t interval_or_default(uint64_t given, const struct plan *plan)
{
    return given ? given : (plan->is_watched ? 200 : 500) * NS_PER_MS;
}
