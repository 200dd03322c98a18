// Finds the devices whose figures lie far from those of the others. docs/runs.md has the method.
#pragma once

#include "client/analysis/store/strings.h"
#include "common/sheet.h"

// The texts are the caller's.
struct figure {
    const char *name, *device;
    const char *unit; // "ns", "bytes", "bytes/s", "%", "C", or NULL.
    double value;
    double least; // A smaller difference does not matter.
};

VEC_TYPE(figures, struct figure)

struct outlier {
    struct figure figure; // With the median of the device's repeats.
    double median;        // Of the devices.
    size_t devices;
};

VEC_TYPE(outliers, struct outlier)

// The farthest come first. It reorders `figures`. False without memory.
bool outliers_find(struct figures *figures, struct outliers *ret);

// "CPU load is 93.0%, and the median of 12 devices 7.5%"
void outlier_append_text(const struct outlier *outlier, struct buf *out);

// For people only if there are any. A reader of CSV wants one table, so there they go to stderr.
void outliers_print(const struct outliers *outliers, struct sheet *sheet);
