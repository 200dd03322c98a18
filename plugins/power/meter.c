#include "plugins/power/meter.h"

#include "common/clock.h"

#define SHORTEST_SUSPEND ((int64_t)(500 * NS_PER_MS))

// Gives the reading before. A suspend ends the series: counters start again, and nobody has read the power meanwhile.
static double advance(struct meter *meter, uint64_t time, double reading, bool is_counted)
{
    uint64_t slept = clock_boottime() - clock_read(CLOCK_MONOTONIC);
    double before = meter->reading;
    meter->has_interval = meter->has_reading && meter->is_counted == is_counted && time > meter->time &&
                          (int64_t)(slept - meter->slept) < SHORTEST_SUSPEND;
    meter->from = meter->time;
    meter->to = meter->time = time;
    meter->slept = slept;
    meter->reading = reading;
    meter->has_reading = true;
    meter->is_counted = is_counted;
    return before;
}

static double seconds_of(const struct meter *meter)
{
    return (double)(meter->to - meter->from) / (double)NS_PER_S;
}

void meter_count(struct meter *meter, uint64_t time, double joules, double range)
{
    meter->joules = joules - advance(meter, time, joules, true);
    if (meter->joules < 0)
        meter->joules += range;
    meter->has_interval &= meter->joules >= 0;
}

void meter_integrate(struct meter *meter, uint64_t time, double watts)
{
    double before = advance(meter, time, watts, false);
    meter->joules = (before + watts) / 2 * seconds_of(meter);
}

double meter_watts(const struct meter *meter)
{
    return meter->joules / seconds_of(meter);
}
