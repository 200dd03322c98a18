// One run of `sonde top`, and the two ways to show it.
#pragma once

#include "client/cli/top/feed.h"
#include "client/cli/top/listing.h"

struct top {
    struct event_base *base;
    struct feed feed;
    struct listing listing;
    int32_t pid;
    uint64_t count, updates; // It ends when they are equal. A count of 0 is no limit.
    uint64_t limit;          // Of rows in plain lines. 0 is none.

    const struct display *display;
    void *state; // The display's.
    struct sonde_error *error;
};

struct display {
    // Optional. Sets `state`, which `close` gets even after an error.
    struct sonde_error *(*open)(struct top *top);
    // As in feed_callbacks.
    struct sonde_error *(*show)(struct top *top, bool is_update);
    void (*note)(struct top *top, const char *text);
    // Optional. Nothing more is to be shown.
    void (*close)(struct top *top);
};

extern const struct display plain_display, screen_display;

// Closes the display at once, and ends the run when the device has been told. Consumes `err`, which may be NULL.
void top_quit(struct top *top, struct sonde_error *err);
