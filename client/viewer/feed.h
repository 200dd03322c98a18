// What the page knows of a trace: some columns of some tables, sent as updates. A file, a live stream and an exported
// page differ only in how many updates there are.
//
// An update is a little-endian u32 length, that much JSON, padding to 8 bytes, and the columns that the JSON points
// into. Times count from the feed's origin, so that a double holds them exactly. page/source.ts reads it.
#pragma once

#include "client/analysis/selection.h"
#include "client/analysis/sql/database.h"

struct feed;

// The trace and its database must outlive the feed.
struct sonde_error *feed_create(struct trace *trace, sqlite3 *db, struct feed **ret);
void feed_destroy(struct feed *feed);
DEFINE_AUTO(feed)

struct feed_request {
    const char *cursor; // From the reader's last update. NULL, or one that has expired, gives everything.
    const struct selection *selection; // NULL for all.
    const char *more_json;             // Further members of the JSON object, each followed by a comma.
};

// Appends the rows that are new to that reader, and those that have changed, whole.
struct sonde_error *feed_update(struct feed *feed, const struct feed_request *request, struct buf *out);

// For a live trace: drops what is older than `window` nanoseconds, and more if there are too many rows.
void feed_trim(struct feed *feed, uint64_t window);
