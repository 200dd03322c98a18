// Gathers the lines of HilogInfo and HisyseventInfo into records, and keeps floods out of them.
#pragma once

#include "common/clock.h"
#include "plugins/support/bridge.h"

// How often a plugin with such a batch ends a turn.
#define LINE_BATCH_PERIOD (100 * NS_PER_MS)

// Lets a second's worth of lines through at once, and then as many as the rate allows. Zero is a valid start.
struct line_gate {
    uint64_t busy_until;
    bool has_closed;
};

struct line_batch {
    const struct sonde_host *host;
    uint32_t max_per_second; // 0 is the default.
    struct buf out;
    uint32_t count;
    uint64_t id; // Of the newest line.
    uint64_t watermark;
    bool failed;
};

void line_batch_deinit(struct line_batch *batch);

// False if the line is one too many. It is counted as lost then, and the first of `name` gets a note.
bool line_batch_admit(struct line_batch *batch, struct line_gate *gate, const char *name);

// `time`, or the earliest that a line can still have.
static inline uint64_t line_batch_time(const struct line_batch *batch, uint64_t time)
{
    return MAX(time, batch->watermark);
}

// Between these two, append the line's fields to `out`.
size_t line_batch_begin(struct line_batch *batch);
void line_batch_end(struct line_batch *batch, size_t begin);

// Emits what has gathered. Every source has been read at `read_at` or later.
struct sonde_error *line_batch_publish(struct line_batch *batch, uint64_t read_at);
