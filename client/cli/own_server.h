// The background sonded of `sonde record -s`. It has a socket of its own in the user's runtime folder, so that -k
// cannot reach any server that was started in another way or by somebody else.
#pragma once

#include "common/error.h"

// "unix:PATH", to be freed; NULL if it is not running.
char *own_server_device(void);

// Does nothing if it is running already. `plugin_dir` may be NULL.
struct sonde_error *own_server_start(const char *plugin_dir);

// Ends it and waits until it has drained its sessions. SONDE_NOT_FOUND if it is not running.
struct sonde_error *own_server_stop(void);
