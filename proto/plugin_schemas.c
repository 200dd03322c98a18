#include "proto/plugin_schemas.h"

#include <stdio.h>
#include <string.h>

#include "common/base.h"
#include "proto/cpu.pb-c.h"
#include "proto/diskio.pb-c.h"
#include "proto/ftrace.pb-c.h"
#include "proto/gpu.pb-c.h"
#include "proto/hidump.pb-c.h"
#include "proto/hilog.pb-c.h"
#include "proto/hisysevent.pb-c.h"
#include "proto/memory.pb-c.h"
#include "proto/native_hook.pb-c.h"
#include "proto/network.pb-c.h"
#include "proto/network_profiler.pb-c.h"
#include "proto/perf.pb-c.h"
#include "proto/process.pb-c.h"
#include "proto/timing.pb-c.h"
#include "proto/xpower.pb-c.h"

// client/python/setup.py reads these rows too.
static const struct plugin_schema {
    const char *plugin_name, *flag;
    const ProtobufCMessageDescriptor *config;
    const ProtobufCMessageDescriptor *payload; // Of its records.
} schemas[] = {
    // clang-format off
    { "calls-plugin", "--calls", &pb__calls_config__descriptor, &pb__timing_record__descriptor },
    { "cpu-plugin", "--stats", &pb__cpu_config__descriptor, &pb__cpu_data__descriptor },
    { "diskio-plugin", "--stats", &pb__diskio_config__descriptor, &pb__diskio_data__descriptor },
    { "hidump-plugin", "--fps", &pb__hidump_config__descriptor, &pb__hidump_info__descriptor },
    { "gpu-plugin", "--gpu", &pb__gpu_config__descriptor, &pb__gpu_data__descriptor },
    { "hiperf-plugin", "", &pb__hiperf_plugin_config__descriptor, &pb__perf_record__descriptor },
    { "ftrace-plugin", "--sched etc.", &pb__trace_plugin_config__descriptor, &pb__trace_plugin_result__descriptor },
    { "hilog-plugin", "--log", &pb__hilog_config__descriptor, &pb__hilog_info__descriptor },
    { "hisysevent-plugin", "--sysevents", &pb__hisysevent_config__descriptor, &pb__hisysevent_info__descriptor },
    { "memory-plugin", "--stats", &pb__memory_config__descriptor, &pb__memory_data__descriptor },
    { "nativehook", "--heap", &pb__native_hook_config__descriptor, &pb__batch_native_hook_data__descriptor },
    { "network-plugin", "--stats", &pb__network_config__descriptor, &pb__network_datas__descriptor },
    { "network-profiler", "--http", &pb__network_profiler_config__descriptor,
      &pb__network_profiler_result__descriptor },
    { "perf-plugin", "--cpu", &pb__perf_config__descriptor, &pb__perf_record__descriptor },
    { "probe-plugin", "--probe", &pb__probe_config__descriptor, &pb__timing_record__descriptor },
    { "process-plugin", "--stats", &pb__process_config__descriptor, &pb__process_data__descriptor },
    { "sections-plugin", "--sections", &pb__sections_config__descriptor, &pb__timing_record__descriptor },
    { "watch-plugin", "--watch", &pb__watch_config__descriptor, &pb__timing_record__descriptor },
    { "xpower-plugin", "--power", &pb__xpower_config__descriptor, &pb__optimize_report__descriptor },
    // clang-format on
};

static struct plugin_schema find(const char *plugin_name)
{
    for (size_t i = 0; i < COUNT_OF(schemas); i++) {
        if (strcmp(schemas[i].plugin_name, plugin_name) == 0)
            return schemas[i];
    }
    return (struct plugin_schema){ .flag = "" };
}

const ProtobufCMessageDescriptor *plugin_config_schema(const char *plugin_name)
{
    return find(plugin_name).config;
}

const ProtobufCMessageDescriptor *plugin_payload_schema(const char *plugin_name)
{
    return find(plugin_name).payload;
}

const char *plugin_flag(const char *plugin_name)
{
    return find(plugin_name).flag;
}

struct plugin_label plugin_label(const char *plugin_name)
{
    struct plugin_label label;
    const char *flag = plugin_flag(plugin_name);
    snprintf(label.text, sizeof label.text, *flag ? "%s (%s)" : "%s%s", plugin_name, flag);
    return label;
}
