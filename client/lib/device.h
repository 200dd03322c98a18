// Where a device is, and how to get there.
#pragma once

#include <sonde/client.h>

#include "proto/address.h"

struct device {
    enum sonde_transport transport;
    char label[512];        // For messages.
    char name[256];         // TCP: the name in its certificate. ssh: the user, or empty.
    struct host_port where; // TCP and ssh. For ssh, port 0 leaves it to ssh.
    char path[256];         // Unix: the socket. ssh: the remote program, or empty.
};

// An address, as for sonde_device_check().
struct sonde_error *device_parse(const char *text, struct device *ret);

// That, or a name in the inventory. Sets `ret_certs` if the device has a certs folder there; free() it.
struct sonde_error *device_resolve(const char *text, struct device *ret, char **ret_certs);

bool inventory_is_name(const char *text);

// `name` begins with a slash. NULL if there is no config folder; otherwise free() it.
char *device_config_path(const char *name);
