// Runs a live recording into a file: shows it, reacts to signals and to its command, and sums it up.
#pragma once

#include "client/cli/record/local_command.h"
#include "client/cli/record/sources.h"
#include "client/cli/remote.h"

// For a command that looks on.
struct live_observer {
    void (*record)(void *context, const struct sonde_record *record);
    void *context;
    bool owns_stdout; // It shows the command's output itself, and there is no status line.
    bool stopping;    // It has stopped the recording, at the user's word.

    // Set by live_record().
    struct sonde_recording *recording; // While it runs.
    struct buf problem;                // What has ended it, if that was an error.
    bool signalled, has_written;
};

// Runs the remote's event base meanwhile, and gives the exit status. `observer` may be NULL.
int live_record(struct remote *remote, const struct sources *sources, const Pb__CreateSessionRequest *request,
                const char *path, struct local_command *command, struct live_observer *observer);
