#include "plugins/builtin.h"

// clang-format off
const struct sonde_plugin *const builtin_plugins[] = {
    &calls_plugin,
    &cpu_plugin,
    &diskio_plugin,
    &ftrace_plugin,
    &gpu_plugin,
    &heap_plugin,
    &hidump_plugin,
    &hiperf_plugin,
    &http_plugin,
    &log_plugin,
    &memory_plugin,
    &network_plugin,
    &perf_plugin,
    &probe_plugin,
    &process_plugin,
    &sections_plugin,
    &sysevent_plugin,
    &watch_plugin,
    &xpower_plugin,
    NULL,
};
// clang-format on
