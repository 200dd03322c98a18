// One reader's place in all the outboxes of a session. It turns them into batches, for the wire or for a file.
#pragma once

#include "common/vec.h"
#include "proto/message.h"
#include "proto/record.h"
#include "proto/sonde.pb-c.h"
#include "server/buffer/outbox.h"

// How records are wrapped in a batch: as this field of a protobuf message, or as in an .htrace.
enum {
    FEED_AS_FILE = 0
};

struct feed_lane {
    struct outbox *outbox;
    uint32_t field;
    struct outbox_reader reader;
    bool keep; // As for the whole feed.
};

struct feed {
    uint32_t status_field;
    bool keep;              // Records stay until somebody releases them. Otherwise reading does.
    bool final_status_only; // For a reader that does not care about watermarks.
    bool strict_budget;     // Not even a batch's first record may be over the budget.
    VEC(struct feed_lane) lanes;
    size_t next; // Lanes take turns to go first, so a busy one cannot starve the others.
};

void feed_deinit(struct feed *feed);

struct feed_lane *feed_find_lane(const struct feed *feed, const char *source);

// The size, up to `most`, of a batch after which its reader can afford to pause: no ring would overflow meanwhile.
size_t feed_small_batch(const struct feed *feed, size_t most);

struct feed_result {
    bool caught_up;
    bool ended;       // Every outbox is closed, and all of it has been read.
    bool plugin_data; // The batch got a record from a lane whose field is not `status_field`.
};

// Appends records to `batch` while it stays under `budget` bytes, and at least one if there is any.
struct feed_result feed_read(struct feed *feed, size_t budget, struct buf *batch);

// Where a lane's source stands, as far as the lane has read.
Pb__SourceStatus feed_lane_status(const struct feed_lane *lane);

// These append a record that does not come from an outbox.
void feed_put_record(struct buf *batch, uint32_t field, const struct record *record);
void feed_put_message(struct buf *batch, uint32_t field, const char *name, const ProtobufCMessage *message);
