// A live session from creation to destruction. It hands over every record once, in order, however often the link
// breaks: it redials with backoff and goes on behind the last record that was committed.
#pragma once

#include "client/lib/client.h"
#include "client/lib/tally.h"

struct sonde_recording;

struct sonde_record {
    struct record fields;
    struct bytes encoded;                    // As it goes into an .htrace.
    const struct sonde_source_tally *source; // See sonde_tally_add().
};

// Only `record` and `ended` are required. An error from a callback aborts the recording, and comes back in `ended`.
struct sonde_recording_callbacks {
    // Every plugin is running. The time to release a held command.
    struct sonde_error *(*started)(void *context, const Pb__StartSessionResponse *response);
    // `record` is valid until it returns.
    struct sonde_error *(*record)(void *context, const struct sonde_record *record);
    // After each batch: put its records somewhere safe, because the device is then told to forget them.
    struct sonde_error *(*commit)(void *context);
    // The link is lost for this reason, or back for NULL.
    void (*link_changed)(void *context, const struct sonde_error *reason);
    // The last call, which may destroy the recording. The callee owns `err`.
    void (*ended)(void *context, struct sonde_error *err);
};

// The session is ONLINE whatever `request` says. Its keep_alive_time, a minute by default, is also how long redialling
// goes on. The client must outlive the recording.
struct sonde_error *sonde_recording_create(struct sonde_client *client, const Pb__CreateSessionRequest *request,
                                           const struct sonde_recording_callbacks *callbacks, void *context,
                                           struct sonde_recording **ret);

// Before `ended`, this leaves the session to its keep-alive.
void sonde_recording_destroy(struct sonde_recording *recording);
DEFINE_AUTO(sonde_recording)

// Stops the session, and ends once the rest has arrived. `command_exit` may be NULL; see StopSessionRequest.
void sonde_recording_stop(struct sonde_recording *recording, const Pb__JournalEntry *command_exit);

// Stops or restarts the sources, while the session and its command go on.
void sonde_recording_pause(struct sonde_recording *recording, bool paused);

// Ends with `err`, which it consumes, without waiting for the rest.
void sonde_recording_abort(struct sonde_recording *recording, struct sonde_error *err);

struct sonde_progress {
    const struct sonde_tally *tally;
    uint32_t session_id;
    uint64_t delay;   // Nanoseconds from the latest batch's oldest event record on the device to its arrival.
    bool knows_delay; // Not before the device's clock has been read.
    uint32_t redials; // Links that were lost and came back.
    bool link_is_down;
};

struct sonde_progress sonde_recording_progress(const struct sonde_recording *recording);
