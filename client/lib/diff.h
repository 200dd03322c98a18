// What is behind a sonde_diff.
#pragma once

#include "client/analysis/diff/diff.h"
#include "client/lib/api.h"

struct sonde_diff {
    struct diff diff;
};
