// What has arrived of each source of a stream: the cursors to resume from, and the count of what was lost.
#pragma once

#include <sonde/recording.h>

#include "common/error.h"
#include "common/vec.h"
#include "proto/record.h"
#include "proto/sonde.pb-c.h"

enum {
    MAX_SOURCES = 256
};

struct source_tally {
    struct sonde_source counts;
    Pb__SourceCursor cursor; // It owns the name.
};

struct tally {
    VEC(struct source_tally) sources;
};

void tally_deinit(struct tally *tally);

// `ret` gets the source that the record belongs to or is about; NULL for the records that open a stream.
struct sonde_error *tally_add(struct tally *tally, const struct record *record, const struct sonde_source **ret);

// For a request. Gives their number; they are valid until the next tally_add().
size_t tally_cursors(struct tally *tally, Pb__SourceCursor *cursors[MAX_SOURCES]);

// Of all plugins together.
uint64_t tally_delivered(const struct tally *tally);
uint64_t tally_lost(const struct tally *tally);
