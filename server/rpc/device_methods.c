// The methods that describe the device.
#include "common/text.h"
#include "proto/clocks.h"
#include "server/rpc/methods.h"

enum {
    CAPABILITIES_FIELD = 2
};

struct sonde_error *get_capabilities(struct call *call, const void *request)
{
    SCOPED(buf) response = { 0 };
    VEC_EACH(entry, &call->server->registry.entries) {
        Pb__ProfilerPluginCapability capability = PB__PROFILER_PLUGIN_CAPABILITY__INIT;
        capability.path = entry->path ? entry->path : "builtin";
        capability.name = (char *)entry->plugin.name;
        capability.version = (char *)entry->plugin.version;
        capability.summary = (char *)entry->plugin.summary;
        capability.streaming = entry->plugin.run != NULL;
        capability.sha256 = entry->sha256;
        message_put(&response, CAPABILITIES_FIELD, &capability.base);
    }
    call_reply_encoded(call, &response);
    return NULL;
}

struct sonde_error *describe_device(struct call *call, const void *request)
{
    const struct settings *settings = call->server->settings;
    Pb__ServerLimits limits = PB__SERVER_LIMITS__INIT;
    limits.frame_bytes = FRAME_MAX_REQUEST;
    limits.record_bytes = RECORD_MAX_PAYLOAD;
    limits.connections = settings->max_connections;
    limits.sessions = settings->max_sessions;
    limits.buffer_bytes = settings->max_buffer_memory;
    struct clock_snapshot now = clock_snapshot_take();
    Pb__ClockSnapshot clocks = clocks_to_message(&now);
    Pb__DescribeDeviceResponse response = PB__DESCRIBE_DEVICE_RESPONSE__INIT;
    response.device = call->server->device;
    response.clocks = &clocks;
    response.limits = &limits;
    call_reply(call, &response.base);
    return NULL;
}
