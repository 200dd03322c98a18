// Recording for programs without an event loop: a sonde_recording and a sonde_writer behind calls that block.
//
//     struct sonde_capture_options options = { .size = sizeof options, .path = "run.htrace" };
//     sonde_connect("rig7", NULL, &client);
//     sonde_capture_start(client, "plugin_configs { plugin_name: 'cpu-plugin' }", &options, &capture);
//     sonde_capture_wait(capture, 5000, NULL);
//     sonde_capture_stop(capture);
//
// Data moves, and a broken link is redialled, only inside these calls. Between them records wait in the device's rings,
// for as long as the session's keep_alive_time: a minute by default.
#ifndef SONDE_CAPTURE_H
#define SONDE_CAPTURE_H

#include <sonde/recording.h>

struct sonde_capture;

struct sonde_capture_options {
    size_t size;
    const char *path; // The .htrace to write, if any.
    // Sees each record once, in order. An error from it ends the capture, and comes back from the call that was
    // waiting.
    struct sonde_error *(*record)(void *context, const struct sonde_record *record);
    void *context;
};

// Returns once every plugin is running. `config` is as for sonde_config_parse(), except that an unknown field is an
// error. The client must outlive the capture.
SONDE_FALLIBLE struct sonde_error *sonde_capture_start(struct sonde_client *client, const char *config,
                                                       const struct sonde_capture_options *options,
                                                       struct sonde_capture **ret);

// Receives for so many milliseconds, or without a limit for -1. It returns earlier if the session ends by itself, with
// its sample_duration or its command, and then `ended`, which may be NULL, is true and the file is complete.
// That a source has failed, or that the server or another client has cut the session short, is an error too, which
// comes at the end. The file keeps what has arrived in any case.
SONDE_FALLIBLE struct sonde_error *sonde_capture_wait(struct sonde_capture *capture, int timeout_ms, bool *ended);

// Stops the session unless it has ended, receives the rest and completes the file.
SONDE_FALLIBLE struct sonde_error *sonde_capture_stop(struct sonde_capture *capture);

// Before the end, this leaves the session to its keep-alive, and a file of what has arrived.
SONDE_API void sonde_capture_destroy(struct sonde_capture *capture);

// For sonde_recording_progress(), _source() and _pause(). It stays the capture's.
SONDE_API struct sonde_recording *sonde_capture_recording(const struct sonde_capture *capture);

#endif
