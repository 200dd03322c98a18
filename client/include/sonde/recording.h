// A live session on the client's loop, from creation to destruction. It hands over every record once, in order, however
// often the link breaks: it redials with backoff and goes on behind the last record that was committed.
#ifndef SONDE_RECORDING_H
#define SONDE_RECORDING_H

#include <sonde/client.h>

struct sonde_recording;

// Besides the plugins' records, a stream has these. Their payloads are messages of sonde.proto.
#define SONDE_RECORD_SESSION "sonde-session" // SessionHeader, which opens the stream.
#define SONDE_RECORD_STATUS "sonde-status"   // SourceStatus
#define SONDE_RECORD_JOURNAL                                                                                           \
    "sonde-journal"                        // JournalEntry: notes, failures, and how the command and the session ended.
#define SONDE_RECORD_OUTPUT "sonde-output" // CommandOutput
#define SONDE_RECORD_SNAPSHOT "sonde-snapshot" // SnapshotPiece

// What has arrived of one source.
struct sonde_source {
    const char *name;
    uint64_t produced, delivered; // Events. The difference was lost.
    uint64_t lost_at_source;      // The part of that which never reached the session's ring.
    bool is_plugin;               // And not the session's journal or its command's output.
    bool ended;                   // Nothing more will come.
};

// A ProfilerPluginData. service.proto explains the fields.
struct sonde_record {
    const char *name;           // A plugin's, that with "_config", or one of the above.
    struct sonde_bytes payload; // The message that sonde_payload_type() names.
    struct sonde_bytes encoded; // The whole record, as it goes into a file or a reader.
    uint64_t boottime;          // Nanoseconds, on the device.
    uint64_t watermark;         // If set: nothing older will follow from this source.
    uint64_t sequence;          // From 1 in each source's records of events. Otherwise 0.
    uint64_t definition;        // The same for records that define names, stacks and maps.
    uint32_t generation;        // Of the definitions that it makes or uses.
    uint32_t event_count;
    const struct sonde_source *source; // That it belongs to or is about. NULL in the records that open a stream.
};

// Arguments are valid until the callback returns. An error from one aborts the recording, and comes back in `ended`.
struct sonde_recording_callbacks {
    size_t size;
    // Every plugin is running. The time to release a held command. `response` is a StartSessionResponse.
    struct sonde_error *(*started)(void *context, struct sonde_bytes response);
    // Required.
    struct sonde_error *(*record)(void *context, const struct sonde_record *record);
    // After each batch: put its records somewhere safe, because the device is then told to forget them.
    struct sonde_error *(*commit)(void *context);
    // The link is lost for this reason, or back for NULL.
    void (*link_changed)(void *context, const struct sonde_error *reason);
    // Required. The last call, which may destroy the recording. The callee owns `err`.
    void (*ended)(void *context, struct sonde_error *err);
    // With this, the session waits for sonde_recording_start() once its plugins are ready, so that many can start
    // together. The device's clock is then measured closely: before, about once a second, and after.
    void (*prepared)(void *context);
    // In place of `record`, for what sonde_writer_reopen() finds in the file.
    struct sonde_error *(*replayed)(void *context, const struct sonde_record *record);
};

// `request` is a CreateSessionRequest, as sonde_config_parse() makes one. The session is ONLINE whatever it says. Its
// keep_alive_time, a minute by default, is also how long redialling goes on. The client must outlive the recording.
SONDE_FALLIBLE struct sonde_error *sonde_recording_create(struct sonde_client *client, struct sonde_bytes request,
                                                          const struct sonde_recording_callbacks *callbacks,
                                                          void *context, struct sonde_recording **ret);

// Before the loop runs on: takes over the session of a client that is gone, in place of creating one. The two numbers
// are from its sonde_progress. To go on behind what it has stored, see sonde_writer_reopen().
SONDE_API void sonde_recording_adopt(struct sonde_recording *recording, uint64_t server, uint32_t session_id);

// After `prepared`.
SONDE_API void sonde_recording_start(struct sonde_recording *recording);

// Before `ended`, this leaves the session to its keep-alive.
SONDE_API void sonde_recording_destroy(struct sonde_recording *recording);

// Stops the session, and ends once the rest has arrived.
SONDE_API void sonde_recording_stop(struct sonde_recording *recording);

// The same because a command that the caller has forked is over. `entry` is a JournalEntry that says how.
SONDE_API void sonde_recording_command_exited(struct sonde_recording *recording, struct sonde_bytes entry);

// Stops or restarts the sources, while the session and its command go on.
SONDE_API void sonde_recording_pause(struct sonde_recording *recording, bool paused);

// Ends with `err`, which it consumes, without waiting for the rest.
SONDE_API void sonde_recording_abort(struct sonde_recording *recording, struct sonde_error *err);

struct sonde_progress {
    uint32_t session_id;
    uint64_t delivered, lost; // Events of all plugins together.
    uint64_t delay;           // Nanoseconds from the latest batch's oldest event record on the device to its arrival.
    bool knows_delay;         // Not before the device's clock has been read.
    uint32_t redials;         // Links that were lost and came back.
    bool link_is_down;
    uint64_t server; // Tells this run of sonded from any other.
};

// A BOOTTIME t of the device is this REALTIME of ours: host_ns + (t - device_ns) * (1 + drift_ppb / 1e9).
// Steps of our clock after sonde_recording_create() are left out.
struct sonde_clock_estimate {
    uint64_t device_ns, host_ns;
    int64_t drift_ppb;
    uint64_t uncertainty_ns; // The most that this can be off between the first round trip and the last, if the drift is
                             // steady.
    uint64_t drift_uncertainty_ppb;
    uint32_t round_trips;
};

// NULL before the device's clock has been read. Valid until the loop runs on.
SONDE_API const struct sonde_clock_estimate *sonde_recording_clock(const struct sonde_recording *recording);

// Both results are valid until the loop runs on. Behind the last source comes NULL.
SONDE_API const struct sonde_progress *sonde_recording_progress(struct sonde_recording *recording);
SONDE_API const struct sonde_source *sonde_recording_source(const struct sonde_recording *recording, size_t index);

#endif
