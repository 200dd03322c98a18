// Where a device is, and how to get there.
#pragma once

#include "proto/address.h"

enum sonde_transport {
    SONDE_PRIVATE, // A sonded of our own, for as long as the link lasts.
    SONDE_TCP,
    SONDE_UNIX,
    SONDE_SSH,
};

struct sonde_device {
    enum sonde_transport transport;
    char label[512];        // For messages.
    char name[256];         // TCP: the name in its certificate. ssh: the user, or empty.
    struct host_port where; // TCP and ssh. For ssh, port 0 leaves it to ssh.
    char path[256];         // Unix: the socket. ssh: the remote program, or empty.
};

// [NAME@]HOST[:PORT], unix:PATH or ssh://[USER@]HOST[:PORT][/PATH/TO/sonded]. NULL or "" is a private server.
struct sonde_error *sonde_device_parse(const char *text, struct sonde_device *ret);

// From the environment, or else from sonde/ in the XDG config folder. NULL if there is none; otherwise free it.
char *sonde_default_device(void);
char *sonde_default_certs(void);
