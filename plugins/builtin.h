// The one table through which the server knows its built-in plugins.
#pragma once

#include <sonde/plugin.h>

extern const struct sonde_plugin calls_plugin;
extern const struct sonde_plugin cpu_plugin;
extern const struct sonde_plugin diskio_plugin;
extern const struct sonde_plugin ftrace_plugin;
extern const struct sonde_plugin gpu_plugin;
extern const struct sonde_plugin heap_plugin;
extern const struct sonde_plugin hidump_plugin;
extern const struct sonde_plugin hiperf_plugin;
extern const struct sonde_plugin http_plugin;
extern const struct sonde_plugin log_plugin;
extern const struct sonde_plugin memory_plugin;
extern const struct sonde_plugin network_plugin;
extern const struct sonde_plugin perf_plugin;
extern const struct sonde_plugin probe_plugin;
extern const struct sonde_plugin process_plugin;
extern const struct sonde_plugin sections_plugin;
extern const struct sonde_plugin sysevent_plugin;
extern const struct sonde_plugin watch_plugin;
extern const struct sonde_plugin xpower_plugin;

// Ends with NULL.
extern const struct sonde_plugin *const builtin_plugins[];
