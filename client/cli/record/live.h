// Runs a live recording into a file: shows it, reacts to signals and to its command, and sums it up.
#pragma once

#include "client/cli/record/local_command.h"
#include "client/cli/remote.h"

// Gives the exit status.
int live_record(struct remote *remote, const Pb__CreateSessionRequest *request, const char *path,
                struct local_command *command);
