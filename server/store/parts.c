#include "server/store/parts.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "common/file.h"
#include "common/text.h"
#include "common/units.h"
#include "proto/clocks.h"

#define BATCH_SIZE (512 * KIB)
// Kept free under every limit, for the records that close a file.
#define CLOSING_SIZE (4 * KIB)
// Given back when the disk is full, so that those records and the catalog can say so.
#define RESERVE_SIZE (256 * KIB)
// What a power cut can cost.
#define SYNC_PERIOD (5 * NS_PER_S)

void parts_deinit(struct parts *parts)
{
    htrace_writer_destroy(TAKE(parts->writer));
    folder_files_deinit(&parts->files);
    buf_deinit(&parts->batch);
    feed_deinit(&parts->feed);
    buf_deinit(&parts->configs);
    message_destroy(TAKE(parts->header));
    close_fd(&parts->dir_fd);
}

static struct folder_file *open_file(const struct parts *parts)
{
    return &parts->files.items[parts->files.count - 1];
}

static uint64_t sum_of_sequences(const struct parts *parts)
{
    uint64_t sum = 0;
    VEC_EACH(lane, &parts->feed.lanes)
        sum += lane->reader.sequence;
    return sum;
}

static struct sonde_error *as_reason(struct sonde_error *err)
{
    if (!err || (err->errno_value != ENOSPC && err->errno_value != EDQUOT))
        return err;
    sonde_error_destroy(err);
    return sonde_error_create(SONDE_RESOURCE_EXHAUSTED, "the device's disk is full");
}

static struct sonde_error *claim_space(const struct parts *parts, size_t size)
{
    uint64_t total = folder_files_size(&parts->files) + size + CLOSING_SIZE;
    if (parts->limits.max_size && total > parts->limits.max_size)
        return sonde_error_create(SONDE_OUT_OF_RANGE, "it reached its size limit of %s",
                                  units_size(parts->limits.max_size).text);
    if (!store_resize(parts->store, parts->name.text, total, parts->limits.share))
        return sonde_error_create(
            SONDE_RESOURCE_EXHAUSTED, "the state folder's quota of %s is used up",
            units_size(total > parts->limits.share ? parts->limits.share : store_quota(parts->store)).text);
    return NULL;
}

static struct sonde_error *append_batch(struct parts *parts)
{
    struct sonde_error *err =
        parts->batch.failed ? sonde_error_no_memory() : htrace_writer_append(parts->writer, buf_bytes(&parts->batch));
    open_file(parts)->size = htrace_writer_size(parts->writer);
    buf_clear(&parts->batch);
    return as_reason(err);
}

static void put_opening(const struct parts *parts, uint32_t part, const struct clock_snapshot *clocks, struct buf *out)
{
    enum {
        BEFORE_FIELD = 10
    }; // Of SessionHeader.
    Pb__ClockSnapshot clocks_message = clocks_to_message(clocks);
    Pb__SessionHeader header = *parts->header;
    header.clocks = &clocks_message;
    header.name = (char *)parts->name.text;
    header.part = part;
    header.recording_began = part ? parts->header->clocks->boottime : 0;
    SCOPED(buf) payload = { 0 };
    message_pack(&header.base, &payload);
    VEC_EACH(lane, &parts->feed.lanes) {
        Pb__SourceStatus before = feed_lane_status(lane);
        if (part > 1)
            message_put(&payload, BEFORE_FIELD, &before.base);
    }
    feed_put_record(out, FEED_AS_FILE,
                    &(struct record){ .name = bytes_of_string(RECORD_SESSION), .payload = buf_bytes(&payload) });
    buf_append(out, parts->configs.data, parts->configs.size);
    out->failed |= payload.failed;
}

// A file gets its name only once its opening is on the disk, so every file that has one can be read.
static struct sonde_error *create_file(struct parts *parts, uint32_t part, uint64_t now, struct folder_file *file,
                                       struct htrace_writer **ret)
{
    struct clock_snapshot clocks = clocks_moved_to(parts->header->clocks, now);
    *file = (struct folder_file){ file_name_of_part(parts->name.text, part, clocks.realtime), part };
    SCOPED(buf) opening = { 0 };
    put_opening(parts, part, &clocks, &opening);
    if (opening.failed || !vec_reserve(&parts->files, 1))
        return sonde_error_no_memory();
    TRY(claim_space(parts, HTRACE_HEADER_SIZE + opening.size));
    int fd = openat(parts->dir_fd, FOLDER_NEW_FILE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return sonde_error_errno("create %s", file->name.text);
    AUTO(htrace_writer) writer = NULL;
    TRY(htrace_writer_create(fd, file->name.text, &clocks, &writer));
    TRY(htrace_writer_append(writer, buf_bytes(&opening)));
    TRY(htrace_writer_sync(writer));
    file->size = htrace_writer_size(writer);
    *ret = TAKE(writer);
    return NULL;
}

static struct sonde_error *switch_to(struct parts *parts, const struct folder_file *file, struct htrace_writer **writer,
                                     uint64_t now)
{
    if (renameat(parts->dir_fd, FOLDER_NEW_FILE, parts->dir_fd, file->name.text) < 0)
        return sonde_error_errno("create %s", file->name.text);
    fsync(parts->dir_fd);
    htrace_writer_destroy(parts->writer);
    parts->writer = TAKE(*writer);
    parts->files.items[parts->files.count++] = *file;
    parts->part_began = parts->last_sync = now;
    parts->sequences_before = sum_of_sequences(parts);
    VEC_EACH(lane, &parts->feed.lanes) {
        lane->reader.definition = 0;
        lane->reader.known.closed = false;
    }
    return NULL;
}

static struct sonde_error *set_reserve_aside(const struct parts *parts)
{
    AUTO_FD fd = openat(parts->dir_fd, FOLDER_RESERVE_FILE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || (errno = posix_fallocate(fd, 0, RESERVE_SIZE)))
        return sonde_error_errno("reserve space for the recording");
    return NULL;
}

struct sonde_error *parts_begin(struct parts *parts)
{
    uint64_t now = parts->header->clocks->boottime;
    struct folder_file file;
    AUTO(htrace_writer) writer = NULL;
    TRY(as_reason(set_reserve_aside(parts)));
    TRY(as_reason(create_file(parts, parts->limits.part_size ? 1 : 0, now, &file, &writer)));
    return switch_to(parts, &file, &writer, now);
}

// The next part is made first: if it cannot be, the recording is closed in this one.
static struct sonde_error *split(struct parts *parts)
{
    uint64_t now = clock_boottime();
    struct folder_file file;
    AUTO(htrace_writer) writer = NULL;
    TRY(as_reason(create_file(parts, open_file(parts)->part + 1, now, &file, &writer)));
    VEC_EACH(lane, &parts->feed.lanes) {
        Pb__SourceStatus status = feed_lane_status(lane);
        status.continued = true;
        feed_put_message(&parts->batch, FEED_AS_FILE, RECORD_STATUS, &status.base);
    }
    TRY(append_batch(parts));
    TRY(as_reason(htrace_writer_finish(parts->writer, now - parts->part_began)));
    TRY(as_reason(switch_to(parts, &file, &writer, now)));
    while (parts->files.count > parts->limits.max_parts) {
        unlinkat(parts->dir_fd, parts->files.items[0].name.text, 0);
        vec_remove(&parts->files, 0);
    }
    return NULL;
}

static size_t room_under(uint64_t limit, uint64_t used)
{
    return limit ? (size_t)MIN(limit - MIN(limit, used + 2 * CLOSING_SIZE), BATCH_SIZE) : BATCH_SIZE;
}

struct sonde_error *parts_write(struct parts *parts, struct feed_result *result, size_t *written)
{
    // A part that holds nothing but definitions is not split, or it could go on so for ever.
    size_t room = room_under(parts->limits.part_size, open_file(parts)->size);
    if ((!room || parts->part_is_full) && sum_of_sequences(parts) > parts->sequences_before) {
        TRY(split(parts));
        room = room_under(parts->limits.part_size, open_file(parts)->size);
    }
    uint64_t total = folder_files_size(&parts->files);
    uint64_t allowed = store_largest_size(parts->store, parts->name.text, parts->limits.share);
    size_t budget = MIN(room, MIN(room_under(parts->limits.max_size, total), room_under(allowed, total)));
    // Only the first record of a part may be larger than the room in it.
    parts->feed.strict_budget = parts->limits.part_size && sum_of_sequences(parts) > parts->sequences_before &&
                                room < BATCH_SIZE && budget == room;
    *result = feed_read(&parts->feed, budget, &parts->batch);
    parts->part_is_full = parts->feed.strict_budget && !result->caught_up;
    *written = parts->batch.size;
    TRY(claim_space(parts, parts->batch.size));
    TRY(append_batch(parts));
    uint64_t now = clock_boottime();
    if (now - parts->last_sync < SYNC_PERIOD)
        return NULL;
    parts->last_sync = now;
    return as_reason(htrace_writer_sync(parts->writer));
}

struct sonde_error *parts_finish(struct parts *parts, bool drop_queued)
{
    unlinkat(parts->dir_fd, FOLDER_RESERVE_FILE, 0);
    unlinkat(parts->dir_fd, FOLDER_NEW_FILE, 0);
    struct sonde_error *err = NULL;
    if (drop_queued) {
        VEC_EACH(lane, &parts->feed.lanes) {
            if (strcmp(outbox_name(lane->outbox), RECORD_JOURNAL) != 0)
                outbox_discard(lane->outbox);
            lane->reader.definition = UINT64_MAX - 1;
            lane->reader.known.closed = false;
        }
        buf_clear(&parts->batch);
        parts->feed.strict_budget = false;
        feed_read(&parts->feed, SIZE_MAX / 2, &parts->batch);
        err = append_batch(parts);
    }
    struct sonde_error *unfinished = htrace_writer_finish(parts->writer, clock_boottime() - parts->part_began);
    if (!err)
        return unfinished;
    sonde_error_destroy(unfinished);
    return err;
}

struct sonde_error *parts_add_snapshot(struct parts *parts, uint32_t number, struct bytes trace)
{
    struct folder_file file = { file_name_of_snapshot(parts->name.text, number), number, trace.size, true };
    if (!vec_reserve(&parts->files, 1))
        return sonde_error_no_memory();
    TRY(claim_space(parts, trace.size));
    AUTO_FD fd = openat(parts->dir_fd, FOLDER_NEW_FILE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || !file_write_all(fd, trace.data, trace.size) || fdatasync(fd) < 0 ||
        renameat(parts->dir_fd, FOLDER_NEW_FILE, parts->dir_fd, file.name.text) < 0) {
        struct sonde_error *err = sonde_error_errno("write %s", file.name.text);
        unlinkat(parts->dir_fd, FOLDER_NEW_FILE, 0);
        return as_reason(err);
    }
    fsync(parts->dir_fd);
    parts->files.items[parts->files.count++] = file;
    return NULL;
}
