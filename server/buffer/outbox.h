// What one source has produced and no reader has released yet: a ring of events, and the definitions that they use.
// It numbers the records and keeps the counts behind "produced = delivered + lost". Any thread may call it.
#pragma once

#include "common/buf.h"
#include "common/clock.h"
#include "server/buffer/bell.h"
#include "server/buffer/pool.h"

struct outbox;

struct outbox_options {
    const char *name;
    size_t capacity;
    bool keep_oldest;    // FLATTEN. Otherwise a full ring evicts its oldest records.
    struct bell *bell;   // Rung whenever there is something new to read. It must outlive the outbox.
    struct pool *pool;   // Charged with its definitions, unless NULL. So must this.
    bool never_released; // Records stay until they are evicted, whoever has read them.
};

struct sonde_error *outbox_create(const struct outbox_options *options, struct outbox **ret);
void outbox_destroy(struct outbox *outbox);
DEFINE_AUTO(outbox)

const char *outbox_name(const struct outbox *outbox);
size_t outbox_capacity(const struct outbox *outbox);
size_t outbox_definition_bytes(struct outbox *outbox);

// Writing.

// Records are stamped with BOOTTIME plus `offset`, and labelled with `clock`.
void outbox_set_clock(struct outbox *outbox, clockid_t clock, int64_t offset);

// False if the record is too large ever to fit. It is counted as lost then, as it is when it finds no room.
// With `moves_watermark`, no later record will hold an event older than this one's stamp.
bool outbox_emit(struct outbox *outbox, struct bytes payload, uint32_t events, bool moves_watermark);

// These are the host calls of plugin.h.
bool outbox_define(struct outbox *outbox, struct bytes payload);
bool outbox_renew(struct outbox *outbox);
void outbox_count_loss(struct outbox *outbox, uint64_t events);
void outbox_set_watermark(struct outbox *outbox, uint64_t time);
size_t outbox_room(struct outbox *outbox);

// Nothing more will come, unless it is reopened for a new instance of the plugin.
void outbox_close(struct outbox *outbox);
void outbox_reopen(struct outbox *outbox);

// For a new instance of the plugin, when the outbox has stayed open.
void outbox_forget_ids(struct outbox *outbox);

// Drops every queued event.
void outbox_discard(struct outbox *outbox);

// Reading.

struct outbox_status {
    uint64_t produced;
    uint64_t lost_at_source;
    uint64_t watermark;
    bool closed;
};

// What lies before the place where a reader has joined. None of it is that reader's loss.
struct outbox_past {
    uint64_t produced;
    uint64_t forgotten_until; // The stamp of the newest record that the ring has dropped, or 0.
};

// Zero is the start. To resume, set `sequence` and `definition`.
struct outbox_reader {
    uint64_t sequence, definition; // The last ones read.
    uint64_t position;
    struct outbox_status known; // As far as the records read so far tell.
    // If set, the next read joins at the oldest record that is still there and not older, fills `past` and clears this.
    uint64_t join_at;
    struct outbox_past past;
};

// Gives the place for a record of `size` bytes, or NULL to leave that record for the next read.
typedef uint8_t *outbox_sink(void *context, size_t size);

// Copies records out in order, each definition before its first use. True if that was all, and then `status` is
// where the source stands behind them.
bool outbox_read(struct outbox *outbox, struct outbox_reader *reader, outbox_sink *sink, void *context,
                 struct outbox_status *status);

// Frees the events up to `sequence`.
void outbox_release(struct outbox *outbox, uint64_t sequence);

// Whether a reader can have got that far.
bool outbox_has_reached(struct outbox *outbox, uint64_t sequence, uint64_t definition);

struct outbox_status outbox_status(struct outbox *outbox);
