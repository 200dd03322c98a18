// The plugins that this server has: built in, or loaded from --plugin-dir.
#pragma once

#include <sonde/plugin.h>

#include "common/error.h"
#include "common/vec.h"

struct plugin_entry {
    struct sonde_plugin plugin; // Members that an older plugin lacks are NULL.
    char *path;                 // NULL if built in.
    char sha256[65];            // Of that file, in hex.
};

// Loaded code is never unloaded, because an abandoned thread may still be in it.
struct registry {
    VEC(struct plugin_entry) entries;
};

// `dir` may be NULL. A folder or a file that somebody else could replace is refused.
struct sonde_error *registry_init(struct registry *registry, const char *dir);
void registry_deinit(struct registry *registry);

// Has every plugin clean up after a server that crashed.
void registry_recover(const struct registry *registry, const char *root);

struct sonde_error *registry_find(const struct registry *registry, const char *name, const struct plugin_entry **ret);
