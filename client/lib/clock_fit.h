// A device's clock against ours, from round trips. It does no I/O. Zero is a valid fit that knows nothing.
//
// The device read its clock at some moment between our question and its answer. That is all that a round trip proves,
// and it holds however lopsided the link is. The fit is the middle one of the straight lines that agree with every
// round trip.
#pragma once

#include <sonde/recording.h>

enum {
    CLOCK_FIT_CAPACITY = 64
};

struct round_trip {
    uint64_t asked, device, answered; // Our clock, the device's, and ours again.
};

struct clock_fit {
    struct round_trip kept[CLOCK_FIT_CAPACITY];
    size_t count;
    uint32_t seen;
    uint64_t first, last; // On the device's clock: the span that the uncertainty has to hold for.
};

void clock_fit_add(struct clock_fit *fit, struct round_trip trip);

// Needs a round trip. The estimate is for the moment `last`.
struct sonde_clock_estimate clock_fit_solve(const struct clock_fit *fit);
