// Copies the recent past of a session's outboxes, and what follows, into a whole trace in memory.
#pragma once

#include "server/buffer/feed.h"

struct snapshot {
    struct feed *feed;
    struct buf file;
    size_t limit; // Beyond this size it ought to end.
};

static inline void snapshot_deinit(struct snapshot *snapshot)
{
    buf_deinit(&snapshot->file);
}

// Takes what the plugins' rings hold from `since` on, and the whole journal. They keep all of it for the next snapshot.
void snapshot_begin(struct snapshot *snapshot, struct feed *feed, uint64_t since);

// Takes what has come since. False once every outbox has ended.
bool snapshot_follow(struct snapshot *snapshot);

// Makes `file` a finished trace. `configs` are the records that follow the header.
struct sonde_error *snapshot_finish(struct snapshot *snapshot, const Pb__SessionHeader *session, struct bytes configs,
                                    Pb__SnapshotInfo info, uint64_t since);
