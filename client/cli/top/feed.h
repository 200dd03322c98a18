// Keeps a model up to date from one device: a session for the system, and one for the threads of a chosen process.
#pragma once

#include "client/cli/top/model.h"
#include "common/units.h"
#include "proto/sonde.pb-c.h"

struct feed_callbacks {
    // Something that is shown has changed. With `is_update`, every source has a new sample and the rates are known.
    void (*changed)(void *context, bool is_update);
    // Optional. What the device says about its sources, and trouble with the link.
    void (*note)(void *context, const char *text);
    // The last call. The callee owns `err`.
    void (*ended)(void *context, struct sonde_error *err);
};

// Set the first four fields, and leave the rest zero.
struct feed {
    struct sonde_client *client;
    uint64_t interval;
    const struct feed_callbacks *callbacks;
    void *context;

    bool paused; // Samples are dropped while the owner has this set.

    struct model model;
    Pb__SessionHeader *header;         // NULL until the device has sent it.
    struct task_key watched;           // Whose threads are wanted. The id 0 is nobody's.
    struct sonde_error *threads_error; // Why there are none.

    // Private.
    struct sonde_recording *system, *threads;
    bool is_live[MODEL_SOURCE_COUNT];
    uint64_t updated_at, heard_at;
    bool stopping, system_is_stale, threads_are_stale;
    struct sonde_error *error;
};

struct sonde_error *feed_parse_interval(const char *text, uint64_t *ret);

struct sonde_error *feed_start(struct feed *feed);
void feed_deinit(struct feed *feed);

// Removes the sessions from the device, and then calls `ended` with `err`, which it consumes and which may be NULL.
// A second call does not wait for the device.
void feed_stop(struct feed *feed, struct sonde_error *err);

void feed_watch(struct feed *feed, struct task_key process);

// To be called when the program has been suspended for so long: the device may have dropped the sessions.
void feed_resume(struct feed *feed, uint64_t away);

enum link_state {
    LINK_LIVE,
    LINK_STALLED, // Samples are overdue.
    LINK_DOWN,
};

struct feed_status {
    enum link_state state;
    uint64_t silence;
    struct units_text delay; // "-" if unknown.
    uint64_t lost;           // Samples.
    uint32_t redials;
};

struct feed_status feed_status(const struct feed *feed);
