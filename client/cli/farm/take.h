// One device's part in one repeat of a run: its session, its files and its entry in the manifest.
#pragma once

#include "client/cli/farm/manifest.h"

enum take_state {
    TAKE_OVER,
    TAKE_PREPARING,
    TAKE_READY,
    TAKE_RUNNING,
    TAKE_STATE_COUNT
};

// What the takes of a run share.
struct take_site {
    struct manifest *manifest;
    struct event *changed; // Made active when a take's state changes.
    json_t *notes;         // Those that have been shown, as keys: most devices say the same.
};

// Set the first three fields, and leave the rest zero.
struct take {
    struct take_site *site;
    struct member *member;
    uint32_t repeat; // 0 in a warm-up, which keeps nothing.

    enum take_state state;
    struct sonde_recording *recording; // Until it is over.
    bool is_adopted;                   // An earlier sonde has begun it.
    bool is_silent;                    // It is over, and the device could not be reached.
    bool is_whole;                     // It is over, and everything has arrived.

    // Private.
    json_t *trace;
    struct buf path, output_path;
    struct sonde_writer *writer;
    int output_fd;
    uint64_t clock_stored_at;
    bool has_started, has_records, is_final_try, command_failed;
    struct sonde_error *trouble; // The first that the session's journal has told.
};

// Prepares the session, or takes over the one in the manifest. If the manifest has this take's outcome, it stays over.
void take_begin(struct take *take);

// For a take that is ready, once the manifest is saved: from then on --resume finds the session.
void take_start(struct take *take);

// Ends it with `reason`, which it consumes.
void take_give_up(struct take *take, struct sonde_error *reason);

void take_deinit(struct take *take);
