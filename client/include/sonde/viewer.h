// Serves the page of `sonde view` on loopback, from a libevent loop, with a trace that may still be growing.
// A browser that leaves in mid-answer raises SIGPIPE, so ignore that signal.
#ifndef SONDE_VIEWER_H
#define SONDE_VIEWER_H

#include <sonde/diff.h>
#include <sonde/reader.h>

struct event_base;
struct sonde_viewer;

// How the recording behind a live trace is doing.
struct sonde_viewer_status {
    const char *state; // "starting", "recording", "paused", "redialling", "stopping" or "stopped"
    int64_t delay;     // Nanoseconds; -1 if unknown.
    uint64_t lost;
    const char *message; // May be NULL.
};

struct sonde_viewer_options {
    size_t size;
    uint16_t port; // The default is any free one.
    const char *title;
    const char *editor; // A link with {file} and {line}.

    // A trace is live if it has `status`. The viewer then publishes it, and drops rows older than `window`.
    uint64_t window; // Nanoseconds. Two minutes.
    void (*status)(void *context, struct sonde_viewer_status *status);
    struct sonde_error *(*control)(void *context, const char *action); // "start", "pause" or "stop"
    void *context;

    const struct sonde_diff *diff; // A comparison to show in a tab of its own. It must outlive the viewer.
};

// The strings in `options` must outlive the viewer.
SONDE_FALLIBLE struct sonde_error *
sonde_viewer_create(struct event_base *base, const struct sonde_viewer_options *options, struct sonde_viewer **ret);
SONDE_API void sonde_viewer_destroy(struct sonde_viewer *viewer);

// Takes `reader` over, also on failure, and destroys the last one. Call it before the loop runs. The caller may go on
// adding records.
SONDE_FALLIBLE struct sonde_error *sonde_viewer_show(struct sonde_viewer *viewer, struct sonde_reader *reader);

// It holds the secret that admits a browser.
SONDE_API const char *sonde_viewer_url(const struct sonde_viewer *viewer);

// Tries the desktop's browser, if there is a desktop.
SONDE_API void sonde_viewer_open_browser(const struct sonde_viewer *viewer);

#endif
