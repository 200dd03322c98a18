// Turns the readings of an energy counter, or of a power sensor, into the energy of each interval.
#pragma once

#include "plugins/support/sysfs.h"

// How well a meter's energy goes with CPU time. The best are shared out among processes.
enum meter_fit {
    FITS_NOT,
    FITS_DEVICE,
    FITS_CPU_RAIL,
    FITS_PACKAGE,
    FITS_BY_CHOICE,
};

struct meter {
    struct sysfs_name name;
    enum meter_fit fit;

    // What the latest reading gave, if `has_interval`. The caller clears that before each sample.
    bool has_interval, is_counted;
    uint64_t from, to;
    double joules;

    // The reading before.
    bool has_reading;
    double reading;
    uint64_t time, slept;
};

// A fall is a wrap if the counter has a `range`, and otherwise a reset, which leaves that interval unknown.
void meter_count(struct meter *meter, uint64_t time, double joules, double range);

// Power is taken to change evenly between two readings in a row. Call meter_break() for a sample without one.
void meter_integrate(struct meter *meter, uint64_t time, double watts);

static inline void meter_break(struct meter *meter)
{
    meter->has_reading = false;
}

double meter_watts(const struct meter *meter);
