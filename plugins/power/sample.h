// One sample of xpower-plugin, and how it becomes an OptimizeReport.
#pragma once

#include "plugins/power/shares.h"

struct power_sample {
    const Pb__XpowerConfig *config;
    uint32_t types; // A bit for each XpowerMessageType that is wanted.
    struct sensors sensors;
    struct shares shares;
    uint64_t from, to; // The first has no `from`.
};

#define POWER_TYPE(name) (1U << PB__XPOWER_MESSAGE_TYPE__##name)

// Appends all of the report but its times.
void power_sample_put(struct power_sample *sample, struct buf *out);

// Appends the report's abnormal_events, if any threshold is crossed. `times` has the report's own.
void power_events_put(const struct power_sample *sample, const Pb__OptimizeReport *times, struct buf *out);

// Of one core, within the sample's interval.
static inline double power_cpu_percent(const struct power_sample *sample, uint64_t ticks)
{
    return 100 * (double)proc_ticks_to_ns(ticks) / (double)(sample->to - sample->from);
}
