// The server, as far as a plugin sees it. It checks that any client could decode each record.
#pragma once

#include <sonde/plugin.h>

#include "proto/message.h"
#include "tests/fuzz/fuzz.h"

struct fuzz_host {
    struct sonde_host table; // Its root is fuzz_folder(). Set `wait` for a plugin that runs.
    const char *plugin_name;
    bool is_targeted; // There is never a target to be had, though.
    bool renews, is_flight_recorder;
};

void fuzz_host_init(struct fuzz_host *host, const char *plugin_name);

// Prepares and starts that built-in plugin, with a config in protobuf text. Gives its state, or NULL if it refuses.
void *fuzz_host_start(struct fuzz_host *host, const struct sonde_plugin *plugin, const char *config);
