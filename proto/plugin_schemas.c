#include "proto/plugin_schemas.h"

#include <string.h>

#include "common/base.h"
#include "proto/cpu.pb-c.h"
#include "proto/diskio.pb-c.h"
#include "proto/ftrace.pb-c.h"
#include "proto/memory.pb-c.h"
#include "proto/native_hook.pb-c.h"
#include "proto/network.pb-c.h"
#include "proto/perf.pb-c.h"
#include "proto/process.pb-c.h"
#include "proto/timing.pb-c.h"

static const struct {
    const char *plugin_name;
    const ProtobufCMessageDescriptor *config;
} schemas[] = {
    // clang-format off
    { "calls-plugin", &pb__calls_config__descriptor },
    { "cpu-plugin", &pb__cpu_config__descriptor },
    { "diskio-plugin", &pb__diskio_config__descriptor },
    { "hiperf-plugin", &pb__hiperf_plugin_config__descriptor },
    { "ftrace-plugin", &pb__trace_plugin_config__descriptor },
    { "memory-plugin", &pb__memory_config__descriptor },
    { "nativehook", &pb__native_hook_config__descriptor },
    { "network-plugin", &pb__network_config__descriptor },
    { "perf-plugin", &pb__perf_config__descriptor },
    { "probe-plugin", &pb__probe_config__descriptor },
    { "process-plugin", &pb__process_config__descriptor },
    { "sections-plugin", &pb__sections_config__descriptor },
    { "watch-plugin", &pb__watch_config__descriptor },
    // clang-format on
};

const ProtobufCMessageDescriptor *plugin_config_schema(const char *plugin_name)
{
    for (size_t i = 0; i < COUNT_OF(schemas); i++) {
        if (strcmp(schemas[i].plugin_name, plugin_name) == 0)
            return schemas[i].config;
    }
    return NULL;
}
