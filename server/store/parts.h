// The files of one recording as it is written: one, or split parts or snapshots that each stand alone.
// For the recorder's thread.
#pragma once

#include "proto/htrace_writer.h"
#include "server/buffer/feed.h"
#include "server/store/folder.h"
#include "server/store/store.h"

struct parts_limits {
    uint64_t max_size;  // Of all files together; 0 is none.
    uint64_t part_size; // 0: one file.
    uint32_t max_parts; // Older ones are removed.
    uint64_t share;     // Of the store's quota.
};

struct parts {
    struct store *store;
    struct recording_name name;
    int dir_fd;
    struct parts_limits limits;
    Pb__SessionHeader *header; // The first part's.
    struct buf configs;        // The records that follow the header in each.
    struct feed feed;

    // The rest is private, and starts as zero.
    struct htrace_writer *writer;
    struct folder_files files; // The last one is open.
    uint64_t part_began, last_sync;
    uint64_t sequences_before; // The lanes' sum when this part began.
    bool part_is_full;
    struct buf batch;
};

void parts_deinit(struct parts *parts);

struct sonde_error *parts_begin(struct parts *parts);

// Writes the next batch from the feed. After an error the recording has to end: the error's message is the reason,
// and SONDE_OUT_OF_RANGE means that it has merely reached its size.
struct sonde_error *parts_write(struct parts *parts, struct feed_result *result, size_t *written);

// Once the outboxes are closed. With `drop_queued`, what plugins still have queued is counted as lost.
struct sonde_error *parts_finish(struct parts *parts, bool drop_queued);

// For a flight recorder, in place of the three above: writes a whole trace. Errors are as from parts_write().
struct sonde_error *parts_add_snapshot(struct parts *parts, uint32_t number, struct bytes trace);
