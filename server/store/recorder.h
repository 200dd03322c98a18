// The reader of an OFFLINE session: a thread of its own that moves records from the outboxes into the state folder.
// It is also a flight recorder's, which moves only snapshots: there, or into the stream of an ONLINE session.
// These functions are for the loop's thread, and only recorder_destroy() can wait.
#pragma once

#include "proto/service.pb-c.h"
#include "server/buffer/feed.h"
#include "server/store/flight.h"

struct recorder;

struct recorder_options {
    struct store *store;                     // NULL for an ONLINE session.
    struct flight *flight;                   // May be NULL.
    const Pb__ProfilerSessionConfig *config; // Both must outlive the recorder.
    const struct grant *grant;
    struct bell *data_bell;  // That the outboxes ring.
    struct bell *state_bell; // Rung whenever recorder_report() changes.
};

// Whether a config makes sense for an OFFLINE session.
struct sonde_error *recorder_check_config(const Pb__ProfilerSessionConfig *config);

// Begins to find a name and a folder for the recording.
struct sonde_error *recorder_create(const struct recorder_options *options, struct recorder **ret);

// After recorder_finish(). Waits for the thread, which takes no time once it is seen to have ended.
void recorder_destroy(struct recorder *recorder);

// Takes over the header, the config records (as in a file) and the feed.
void recorder_start(struct recorder *recorder, Pb__SessionHeader *header, struct buf *configs, struct feed *feed);

// Once the outboxes are closed: writes the rest, and how it ended. With a NULL reason the recording is removed.
void recorder_finish(struct recorder *recorder, const char *reason, bool early);

enum recorder_phase {
    RECORDER_OPENING,
    RECORDER_READY,
    RECORDER_WRITING,
    RECORDER_ENDED,
};

struct recorder_report {
    enum recorder_phase phase;
    const char *name; // From RECORDER_READY on.
    // Why it cannot go on; valid as long as the recorder. SONDE_OUT_OF_RANGE: it has reached the size that was asked
    // for.
    const struct sonde_error *error;
};

struct recorder_report recorder_report(struct recorder *recorder);
