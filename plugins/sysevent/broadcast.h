// A netlink socket that listens to what the kernel broadcasts.
#pragma once

#include <sys/types.h>

#include "plugins/support/bridge.h"

struct broadcast {
    int fd; // -1 while it is closed.
    uint32_t dropped;
};

// False, with errno, on failure.
bool broadcast_open(struct broadcast *broadcast, int protocol, uint32_t group);
void broadcast_deinit(struct broadcast *broadcast);

// The size of the next message, or -1 if there is none now. One that is not the kernel's has size 0.
ssize_t broadcast_receive(const struct broadcast *broadcast, void *data, size_t size);

// Counts the messages that found the socket full as lost. True if there were any since the last call.
bool broadcast_count_loss(struct broadcast *broadcast, const struct sonde_host *host);
