#include "client/lib/clock_fit.h"

#include <math.h>

#include "common/base.h"

// What NTP allows a clock. It bounds the drift until the round trips span enough time to do so.
#define MAX_DRIFT 500e-6
#define MAX_UNCERTAINTY 1e18 // For a device that makes its times up.

enum {
    SEARCH_STEPS = 40
};

// Keeps the quickest round trip of each stretch, so that early ones last through a recording of any length.
static void thin_out(struct clock_fit *fit)
{
    enum {
        STRETCHES = CLOCK_FIT_CAPACITY / 2
    };
    struct round_trip best[STRETCHES];
    bool found[STRETCHES] = { false };
    uint64_t stretch = (fit->last - fit->first) / STRETCHES + 1;
    for (const struct round_trip *trip = fit->kept; trip < fit->kept + fit->count; trip++) {
        size_t i = (size_t)((trip->device - fit->first) / stretch);
        if (!found[i] || trip->answered - trip->asked < best[i].answered - best[i].asked)
            best[i] = *trip;
        found[i] = true;
    }
    fit->count = 0;
    for (size_t i = 0; i < STRETCHES; i++)
        if (found[i])
            fit->kept[fit->count++] = best[i];
}

void clock_fit_add(struct clock_fit *fit, struct round_trip trip)
{
    if (fit->count == CLOCK_FIT_CAPACITY)
        thin_out(fit);
    fit->first = fit->seen ? MIN(fit->first, trip.device) : trip.device;
    fit->last = MAX(fit->last, trip.device);
    fit->kept[fit->count++] = trip;
    fit->seen++;
}

// Of our clock minus the device's. They count from that of one round trip, which keeps them exact as doubles.
struct offsets {
    double least, most;
};

static uint64_t origin(const struct clock_fit *fit)
{
    return fit->kept[0].asked - fit->kept[0].device;
}

// What the round trips allow at the moment `at`, given the drift.
static struct offsets allowed(const struct clock_fit *fit, double drift, uint64_t at)
{
    struct offsets offsets = { -INFINITY, INFINITY };
    for (const struct round_trip *trip = fit->kept; trip < fit->kept + fit->count; trip++) {
        double least = (double)(int64_t)(trip->asked - trip->device - origin(fit));
        least += drift * (double)(int64_t)(at - trip->device);
        offsets.least = MAX(offsets.least, least);
        offsets.most = MIN(offsets.most, least + (double)(trip->answered - trip->asked));
    }
    return offsets;
}

// Negative if they rule that drift out. It has one peak.
static double room(const struct clock_fit *fit, double drift)
{
    struct offsets offsets = allowed(fit, drift, fit->last);
    return offsets.most - offsets.least;
}

static double roomiest_drift(const struct clock_fit *fit)
{
    double low = -MAX_DRIFT, high = MAX_DRIFT;
    for (int step = 0; step < SEARCH_STEPS; step++) {
        double third = (high - low) / 3;
        if (room(fit, low + third) < room(fit, high - third))
            low += third;
        else
            high -= third;
    }
    return low;
}

static double farthest_drift(const struct clock_fit *fit, double possible, double limit, double slack)
{
    for (int step = 0; step < SEARCH_STEPS; step++) {
        double middle = (possible + limit) / 2;
        if (room(fit, middle) + 2 * slack >= 0)
            possible = middle;
        else
            limit = middle;
    }
    return possible;
}

struct sonde_clock_estimate clock_fit_solve(const struct clock_fit *fit)
{
    // If the drift has changed, no line may agree with them all. Each is then trusted less, by what the best line
    // lacks.
    double best = roomiest_drift(fit), slack = MAX(-room(fit, best), 0);
    double lowest = farthest_drift(fit, best, -MAX_DRIFT, slack), highest = farthest_drift(fit, best, MAX_DRIFT, slack);
    double drift = (lowest + highest) / 2;
    struct offsets now = allowed(fit, drift, fit->last);
    double at_last = (now.least + now.most) / 2, at_first = at_last - drift * (double)(fit->last - fit->first);

    // Lines are farthest apart at the ends, and there the steepest are the outermost.
    double error =
        MAX(allowed(fit, highest, fit->last).most - at_last, at_last - allowed(fit, lowest, fit->last).least);
    error = MAX(error, allowed(fit, lowest, fit->first).most - at_first);
    error = MAX(error, at_first - allowed(fit, highest, fit->first).least);
    at_last = MIN(MAX(at_last, -MAX_UNCERTAINTY), MAX_UNCERTAINTY);
    return (struct sonde_clock_estimate){
        .device_ns = fit->last,
        .host_ns = fit->last + origin(fit) + (uint64_t)(int64_t)at_last,
        .drift_ppb = (int64_t)(drift * 1e9),
        .uncertainty_ns = (uint64_t)MIN(MAX(error + slack, 0), MAX_UNCERTAINTY) + 1,
        .drift_uncertainty_ppb = (uint64_t)((highest - lowest) / 2 * 1e9) + 1,
        .round_trips = fit->seen,
    };
}
