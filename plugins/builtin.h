// The one table through which the server knows its built-in plugins.
#pragma once

#include <sonde/plugin.h>

// Ends with NULL.
extern const struct sonde_plugin *const builtin_plugins[];
