// Which message configures which plugin, and which one its records hold.
#pragma once

#include <protobuf-c/protobuf-c.h>

// NULL for a plugin that Sonde does not ship.
const ProtobufCMessageDescriptor *plugin_config_schema(const char *plugin_name);
const ProtobufCMessageDescriptor *plugin_payload_schema(const char *plugin_name);
