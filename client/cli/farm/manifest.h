// A run's folder while it is written: its manifest.json, and the request that --resume needs. docs/farm.md has the
// format.
#pragma once

#include <jansson.h>

#include "client/cli/farm/fleet.h"
#include "proto/service.pb-c.h"

struct run_shape {
    uint32_t repeats, warmup, required;
};

// Start with `{ .lock_fd = -1 }`.
struct manifest {
    const char *folder;
    int lock_fd; // The folder, which only one host writes at a time.
    json_t *root;
    struct run_shape shape;
    Pb__CreateSessionRequest *request;
    bool is_dirty;
    bool failed; // Memory ran out in an edit.
};

// Takes `request` over. The folder must not hold a run yet.
struct sonde_error *manifest_create(struct manifest *manifest, const char *folder, struct run_shape shape,
                                    const struct fleet *fleet, Pb__CreateSessionRequest *request);

// Also gives `fleet` the names of the run's devices. They last as long as the manifest.
struct sonde_error *manifest_reopen(struct manifest *manifest, const char *folder, struct fleet *fleet);

void manifest_deinit(struct manifest *manifest);

// If anything has changed.
struct sonde_error *manifest_save(struct manifest *manifest);

// The last save. Gives whether --resume has anything left to do.
struct sonde_error *manifest_finish(struct manifest *manifest, bool *can_resume);

// Entries of "traces". The first gives NULL if there is none.
json_t *manifest_find_trace(const struct manifest *manifest, const char *device, uint32_t repeat);
json_t *manifest_add_trace(struct manifest *manifest, const struct member *member, uint32_t repeat);

// Removes the entries and files of what Ctrl-C has cut short, so that it is recorded anew.
void manifest_drop_interrupted(struct manifest *manifest);

// These two do nothing without an entry. The first takes `value` over, and the second removes the key for NULL.
void manifest_set(struct manifest *manifest, json_t *trace, const char *key, json_t *value);
void manifest_set_text(struct manifest *manifest, json_t *trace, const char *key, const char *text);

void manifest_set_clock(struct manifest *manifest, json_t *trace, const struct sonde_clock_estimate *clock);

// "" if it has none.
const char *trace_text(const json_t *trace, const char *key);

// The session that the device may still hold. False if there is none.
void manifest_set_session(struct manifest *manifest, json_t *trace, const struct sonde_progress *progress);
bool trace_session(const json_t *trace, uint64_t *server, uint32_t *id);

// Whether that device has still to record, or to deliver, that repeat. `trace` may be NULL.
bool trace_is_open(const json_t *trace);
