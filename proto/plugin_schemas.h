// Which message configures which plugin, which one its records hold, and which flag of `sonde record` runs it.
#pragma once

#include <protobuf-c/protobuf-c.h>

// NULL for a plugin that Sonde does not ship.
const ProtobufCMessageDescriptor *plugin_config_schema(const char *plugin_name);
const ProtobufCMessageDescriptor *plugin_payload_schema(const char *plugin_name);

// Empty if there is none.
const char *plugin_flag(const char *plugin_name);

// For people, who know the flag better than the name: "xpower-plugin (--power)".
struct plugin_label {
    char text[128];
};

struct plugin_label plugin_label(const char *plugin_name);
