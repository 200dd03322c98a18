#include "server/buffer/feed.h"

#include "common/text.h"
#include "proto/htrace_writer.h"
#include "proto/pb.h"

void feed_deinit(struct feed *feed)
{
    vec_deinit(&feed->lanes);
}

struct feed_lane *feed_find_lane(const struct feed *feed, const char *source)
{
    VEC_EACH(lane, &feed->lanes)
        if (strcmp(outbox_name(lane->outbox), source) == 0)
            return lane;
    return NULL;
}

size_t feed_small_batch(const struct feed *feed, size_t most)
{
    VEC_EACH(lane, &feed->lanes)
        if (strcmp(outbox_name(lane->outbox), RECORD_JOURNAL) != 0)
            most = MIN(most, outbox_capacity(lane->outbox) / 16);
    return most;
}

static void put_wrapper(struct buf *batch, uint32_t field, size_t size)
{
    if (field == FEED_AS_FILE)
        htrace_put_prefix(batch, size);
    else
        pb_put_head(batch, field, PB_BYTES, size);
}

void feed_put_record(struct buf *batch, uint32_t field, const struct record *record)
{
    SCOPED(buf) encoded = { 0 };
    record_encode(record, &encoded);
    put_wrapper(batch, field, encoded.size);
    buf_append(batch, encoded.data, encoded.size);
    batch->failed |= encoded.failed;
}

void feed_put_message(struct buf *batch, uint32_t field, const char *name, const ProtobufCMessage *message)
{
    SCOPED(buf) payload = { 0 };
    message_pack(message, &payload);
    struct record record = {
        .name = bytes_of_string(name),
        .payload = buf_bytes(&payload),
        .boottime = clock_boottime(),
    };
    feed_put_record(batch, field, &record);
    batch->failed |= payload.failed;
}

struct filling {
    struct buf *batch;
    size_t budget;
    uint32_t field;
    size_t records;
    bool strict;
};

static uint8_t *make_place(void *context, size_t size)
{
    struct filling *filling = context;
    struct buf *batch = filling->batch;
    if ((filling->records || filling->strict) && batch->size + size > filling->budget)
        return NULL;
    put_wrapper(batch, filling->field, size);
    uint8_t *place = buf_reserve(batch, size);
    if (place) {
        batch->size += size;
        filling->records++;
    }
    return place;
}

static bool is_news(const struct feed *feed, const struct outbox_status *known, const struct outbox_status *now)
{
    if (feed->final_status_only && !now->closed)
        return false;
    return now->closed != known->closed || now->produced != known->produced || now->watermark != known->watermark ||
           now->lost_at_source != known->lost_at_source;
}

Pb__SourceStatus feed_lane_status(const struct feed_lane *lane)
{
    const struct outbox_status *known = &lane->reader.known;
    Pb__SourceStatus status = PB__SOURCE_STATUS__INIT;
    status.source = (char *)outbox_name(lane->outbox);
    status.produced = known->produced;
    status.lost_at_source = known->lost_at_source;
    status.watermark = known->watermark;
    return status;
}

static void put_status(const struct feed *feed, const struct feed_lane *lane, struct buf *batch)
{
    Pb__SourceStatus status = feed_lane_status(lane);
    status.ended = lane->reader.known.closed;
    feed_put_message(batch, feed->status_field, RECORD_STATUS, &status.base);
}

struct feed_result feed_read(struct feed *feed, size_t budget, struct buf *batch)
{
    struct feed_result result = { .caught_up = true, .ended = true };
    struct filling filling = { .batch = batch, .budget = budget, .strict = feed->strict_budget };
    size_t first = feed->next++;
    for (size_t i = 0; i < feed->lanes.count; i++) {
        struct feed_lane *lane = &feed->lanes.items[(first + i) % feed->lanes.count];
        size_t records_before = filling.records;
        struct outbox_status status = { 0 };
        filling.field = lane->field;
        bool caught_up = outbox_read(lane->outbox, &lane->reader, make_place, &filling, &status);
        if (!feed->keep && !lane->keep)
            outbox_release(lane->outbox, lane->reader.sequence);
        if (caught_up && is_news(feed, &lane->reader.known, &status)) {
            lane->reader.known = status;
            put_status(feed, lane, batch);
        }
        result.caught_up &= caught_up;
        result.ended &= caught_up && status.closed;
        result.plugin_data |= filling.records > records_before && lane->field != feed->status_field;
    }
    return result;
}
