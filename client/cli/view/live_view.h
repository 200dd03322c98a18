// sonde view, while it records. The page can pause and stop the recording, and start another.
#pragma once

#include "client/cli/record/options.h"

struct view_options {
    struct sonde_viewer_options viewer;
    bool no_browser;
    const char *rules;
};

struct sonde_error *view_parse_port(const char *text, struct view_options *view);

// Takes a finished trace over, and serves it until Ctrl-C.
struct sonde_error *view_trace(const struct view_options *view, struct sonde_reader *given);

// Prints the page's address, and opens it.
void view_announce(const struct view_options *view, const struct sonde_viewer *viewer);

// Runs the loop until something breaks it. True if that was a signal to quit.
bool view_serve(struct event_base *base);

// Gives the exit status of the last recording.
int view_live(struct view_options *view, struct record_options *options);
