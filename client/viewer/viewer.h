// Serves the page, and a trace to it: one from a file, or one that is still growing.
#pragma once

#include <event2/event.h>

#include "client/analysis/trace.h"

struct viewer;

// How the recording behind a live trace is doing.
struct viewer_status {
    const char *state; // "starting", "recording", "paused", "redialling", "stopping" or "stopped"
    int64_t delay;     // Nanoseconds; -1 if unknown.
    uint64_t lost;
    const char *message; // May be NULL.
};

struct viewer_options {
    uint16_t port;
    const char *title;
    const char *editor; // A link with {file} and {line}. May be NULL.

    // For a live trace. `control` gets "start", "pause" or "stop".
    uint64_t window;
    struct viewer_status (*status)(void *context);
    struct sonde_error *(*control)(void *context, const char *action);
    void *context;
};

// What `options` points to must outlive the viewer.
struct sonde_error *viewer_create(struct event_base *base, const struct viewer_options *options, struct viewer **ret);
void viewer_destroy(struct viewer *viewer);
DEFINE_AUTO(viewer)

// Takes `trace` over, in place of the last one. Call it before the loop runs. The caller may go on adding records.
struct sonde_error *viewer_show(struct viewer *viewer, struct trace *trace);

const char *viewer_url(const struct viewer *viewer);

// Tries the desktop's browser, if there is a desktop.
void viewer_open_browser(const struct viewer *viewer);
