// What has arrived of each source of a stream: the cursors to resume from, and the count of what was lost.
#pragma once

#include "common/error.h"
#include "common/vec.h"
#include "proto/record.h"
#include "proto/sonde.pb-c.h"

enum {
    SONDE_MAX_SOURCES = 256
};

struct sonde_source_tally {
    Pb__SourceCursor cursor;      // `cursor.source` is the source's name.
    uint64_t produced, delivered; // Events. The difference was lost.
    uint64_t lost_at_source;      // The part of that which never reached the session's ring.
    bool is_plugin;               // And not the session's journal or its command's output.
};

struct sonde_tally {
    VEC(struct sonde_source_tally) sources;
};

void sonde_tally_deinit(struct sonde_tally *tally);

// `ret` gets the source that the record belongs to or is about; NULL for the records that open a stream.
struct sonde_error *sonde_tally_add(struct sonde_tally *tally, const struct record *record,
                                    const struct sonde_source_tally **ret);

// For a request. Gives their number; they are valid until the next sonde_tally_add().
size_t sonde_tally_cursors(struct sonde_tally *tally, Pb__SourceCursor *cursors[SONDE_MAX_SOURCES]);

// Of all plugins together.
uint64_t sonde_tally_delivered(const struct sonde_tally *tally);
uint64_t sonde_tally_lost(const struct sonde_tally *tally);
