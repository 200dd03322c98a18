// Writes the snapshots in a flight recorder's stream, each to a file of its own.
#pragma once

#include "common/buf.h"
#include "common/error.h"

struct snapshot_files {
    struct buf stem; // The path up to the number.
    struct buf path, part_path;
    int fd; // Of the one that is arriving, or -1.
    uint64_t size;
    unsigned number, count;
};

// `output` is the trace that a recording would have written, or a folder. It fails now if no file could be made there.
struct sonde_error *snapshot_files_init(struct snapshot_files *files, const char *output, const char *session_name);

// Accepts zero. What has arrived of an unfinished snapshot is kept, and reads as a cut trace.
void snapshot_files_deinit(struct snapshot_files *files);

// Takes a SnapshotPiece.
struct sonde_error *snapshot_files_add(struct snapshot_files *files, struct bytes payload);
