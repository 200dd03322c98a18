// A sonded for this user that stays in the background, as `sonde record -s` starts one. These calls block.
#ifndef SONDE_LOCAL_SERVER_H
#define SONDE_LOCAL_SERVER_H

#include <sonde/base.h>

// Does nothing if it is running. `plugin_dir` may be NULL.
SONDE_FALLIBLE struct sonde_error *sonde_local_server_start(const char *plugin_dir);

// Waits until it has gone. SONDE_NOT_FOUND if it was not running.
SONDE_FALLIBLE struct sonde_error *sonde_local_server_stop(void);

// Its address, as a client's `device`. NULL if it is not running; otherwise free() it.
SONDE_API char *sonde_local_server_device(void);

#endif
