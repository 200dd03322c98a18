#include "server/buffer/snapshot.h"

#include "common/text.h"
#include "proto/clocks.h"
#include "proto/htrace_writer.h"
#include "proto/pb.h"

enum {
    BEFORE_FIELD = 10,   // Of SessionHeader.
    SNAPSHOT_FIELD = 20, // The same.
    SHORTENED_FIELD = 4, // Of SnapshotInfo.
};

static bool is_journal(const struct feed_lane *lane)
{
    return strcmp(outbox_name(lane->outbox), RECORD_JOURNAL) == 0;
}

void snapshot_begin(struct snapshot *snapshot, struct feed *feed, uint64_t since)
{
    *snapshot = (struct snapshot){ feed };
    feed->keep = true;
    VEC_EACH(lane, &feed->lanes) {
        lane->reader = (struct outbox_reader){ .join_at = is_journal(lane) ? 1 : since };
        snapshot->limit += is_journal(lane) ? 0 : outbox_capacity(lane->outbox);
    }
    snapshot_follow(snapshot);
    snapshot->limit += snapshot->file.size;
}

// Without a budget each ring is read under one lock, so nothing is evicted between its records.
bool snapshot_follow(struct snapshot *snapshot)
{
    return !feed_read(snapshot->feed, SIZE_MAX / 2, &snapshot->file).ended && !snapshot->file.failed;
}

// When the first source begins.
static uint64_t beginning(const struct snapshot *snapshot, uint64_t since)
{
    uint64_t earliest = UINT64_MAX;
    VEC_EACH(lane, &snapshot->feed->lanes)
        if (!is_journal(lane))
            earliest = MIN(earliest, MAX(since, lane->reader.past.forgotten_until));
    return earliest == UINT64_MAX ? since : earliest;
}

static void put_header(const struct snapshot *snapshot, const Pb__SessionHeader *header, const Pb__SnapshotInfo *info,
                       uint64_t since, struct buf *out)
{
    SCOPED(buf) payload = { 0 };
    message_pack(&header->base, &payload);
    VEC_EACH(lane, &snapshot->feed->lanes) {
        Pb__SourceStatus before = PB__SOURCE_STATUS__INIT;
        before.source = (char *)outbox_name(lane->outbox);
        before.produced = lane->reader.past.produced;
        message_put(&payload, BEFORE_FIELD, &before.base);
    }
    size_t begin = pb_begin(&payload, SNAPSHOT_FIELD);
    message_pack(&info->base, &payload);
    VEC_EACH(lane, &snapshot->feed->lanes) {
        Pb__SnapshotInfo__Reach reach = PB__SNAPSHOT_INFO__REACH__INIT;
        reach.source = (char *)outbox_name(lane->outbox);
        reach.since = lane->reader.past.forgotten_until;
        if (reach.since > since && !is_journal(lane))
            message_put(&payload, SHORTENED_FIELD, &reach.base);
    }
    pb_end(&payload, begin);
    feed_put_record(out, FEED_AS_FILE,
                    &(struct record){ .name = bytes_of_string(RECORD_SESSION), .payload = buf_bytes(&payload) });
    out->failed |= payload.failed;
}

struct sonde_error *snapshot_finish(struct snapshot *snapshot, const Pb__SessionHeader *session, struct bytes configs,
                                    Pb__SnapshotInfo info, uint64_t since)
{
    struct buf *file = &snapshot->file;
    VEC_EACH(lane, &snapshot->feed->lanes) {
        Pb__SourceStatus status = feed_lane_status(lane);
        status.ended = true;
        if (!lane->reader.known.closed)
            feed_put_message(file, FEED_AS_FILE, RECORD_STATUS, &status.base);
    }
    struct clock_snapshot clocks = clocks_moved_to(session->clocks, beginning(snapshot, since));
    Pb__ClockSnapshot clocks_message = clocks_to_message(&clocks);
    Pb__SessionHeader header = *session;
    header.clocks = &clocks_message;
    header.recording_began = session->clocks->boottime;

    SCOPED(buf) opening = { 0 };
    buf_append(&opening, (uint8_t[HTRACE_HEADER_SIZE]){ 0 }, HTRACE_HEADER_SIZE);
    put_header(snapshot, &header, &info, since, &opening);
    buf_append(&opening, configs.data, configs.size);
    if (opening.failed || !buf_reserve(file, opening.size) || file->failed)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED, "the device has no memory for a snapshot; lower --ring");
    memmove(file->data + opening.size, file->data, file->size);
    memcpy(file->data, opening.data, opening.size);
    file->size += opening.size;
    htrace_seal(file, &clocks, clock_boottime() - clocks.boottime);
    return NULL;
}
