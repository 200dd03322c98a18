// For --stdio: passes standard input and output on to a server that is running already, whose sessions then outlive
// the link.
#pragma once

#include "server/settings.h"

// A connection to --socket, or else to the first of this user's usual servers that answers. -1 if there is none.
int relay_connect(const struct settings *settings);

// Until the server hangs up. Takes `server_fd` over.
struct sonde_error *relay_run(int server_fd);
