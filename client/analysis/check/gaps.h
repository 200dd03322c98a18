// What is missing from a trace, as far as it bears on one kind of data.
#pragma once

#include "client/analysis/selection.h"
#include "client/analysis/sql/database.h"

enum data_kind {
    DATA_SLICES = 1 << 0, // Also frame marks and watched writes.
    DATA_SCHEDULING = 1 << 1,
    DATA_SAMPLES = 1 << 2,
    DATA_HEAP = 1 << 3,
    DATA_MEMORY = 1 << 4,
    DATA_LOAD = 1 << 5,     // The other polled figures.
    DATA_COUNTERS = 1 << 6, // Of programs and of the kernel.
    DATA_JOURNAL = 1 << 7,
    DATA_FRAMES = 1 << 8,
    DATA_ANY = (1 << 9) - 1,
};

struct gap {
    int64_t from, to; // Both inside. What has no known time covers all.
};

struct gaps {
    VEC(struct gap) all; // In order, and apart.
    struct buf reason;   // For people. Empty if nothing is missing.
    double events;       // How many are missing. Infinite if that is not known.
};

// `kinds` is a set of enum data_kind. Loss outside the selection's time does not count.
struct sonde_error *gaps_find(struct gaps *gaps, sqlite3 *db, const struct selection *selection, unsigned kinds);
void gaps_deinit(struct gaps *gaps);

bool gaps_touch(const struct gaps *gaps, int64_t from, int64_t to);
