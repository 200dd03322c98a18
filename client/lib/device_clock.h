// Measures a device's clock against ours, with round trips on a client's link.
#pragma once

#include "client/lib/clock_fit.h"
#include "common/buf.h"

// The callee owns `err`.
typedef void device_clock_callback(void *context, struct sonde_error *err);

struct device_clock {
    struct sonde_client *client;
    device_clock_callback *measured;
    void *context;
    uint64_t epoch;  // Our REALTIME minus our BOOTTIME, frozen.
    uint64_t asked;  // When the open call was made.
    unsigned rounds; // Still to do, with that one. 0 unless a call is open.
    struct clock_fit fit;
    struct sonde_clock_estimate estimate;
};

// Cancel before the clock goes away.
void device_clock_init(struct device_clock *clock, struct sonde_client *client, device_clock_callback *measured,
                       void *context);
void device_clock_cancel(struct device_clock *clock);

// Makes so many round trips in a row, and then calls `measured`. One that is under way counts as the first.
struct sonde_error *device_clock_measure(struct device_clock *clock, unsigned rounds);

// Takes in an earlier client's ClockEstimate.
struct sonde_error *device_clock_recall(struct device_clock *clock, struct bytes estimate);

// These two give NULL and false before the first measurement.
const struct sonde_clock_estimate *device_clock_estimate(const struct device_clock *clock);
bool device_clock_time_since(const struct device_clock *clock, uint64_t boottime, uint64_t *ret);
