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

// As sonde_device_check().
struct sonde_error *device_parse(const char *text, struct device *ret);
