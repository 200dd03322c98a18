// Which message configures which plugin.
#pragma once

#include <protobuf-c/protobuf-c.h>

// NULL for a plugin that Sonde does not ship.
const ProtobufCMessageDescriptor *plugin_config_schema(const char *plugin_name);
