// What this device is, read once at start.
#pragma once

#include "common/error.h"
#include "proto/sonde.pb-c.h"

// Free the result with message_destroy(). What cannot be found out stays empty.
struct sonde_error *device_describe(const char *root, Pb__DeviceDescription **ret);
