// The statistics of a comparison: from the readings of each run to a change with its confidence interval.
#pragma once

#include "client/analysis/diff/diff.h"

#define LEAST_SHARE 0.01 // Of the total, for a function or a stack to be judged.

enum {
    ENOUGH_RUNS = 4, // With fewer, a side's spread is taken to be at least the options' `noise`.
    MOST_DEGREES = 200,
};

struct estimator {
    double error_rate;                 // Of one interval.
    double noise;                      // As a fraction.
    double critical[MOST_DEGREES + 1]; // By degrees of freedom, as far as they were needed.
};

// The value that Student's t exceeds, to either side, with that probability. 0 degrees of freedom stand for infinity.
double student_critical(double probability, unsigned degrees);

// Whether an item has the readings, and the share of the total, to be judged.
bool estimate_is_possible(const struct diff_section *section, size_t item);

// Sets the section's drift and its runs' speeds, if it has the rows to tell them by. False without memory.
bool estimate_speeds(struct estimator *estimator, struct diff_section *section);

struct change estimate_change(struct estimator *estimator, const struct diff_section *section, size_t item);
