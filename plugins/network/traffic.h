// What processes have sent and received over TCP, summed over the sockets that they were seen to have open.
#pragma once

#include <sys/types.h>

#include "plugins/network/tcp_sockets.h"
#include "plugins/support/process_table.h"

// An entry of a process table.
struct traffic {
    struct process process;
    struct tcp_bytes total;  // Never falls.
    struct tcp_sockets open; // What each of its sockets has added to that.
    bool is_known;           // Its sockets could be read at least once.
    bool noted_failure;
};

void traffic_forget(struct process *process);

// The sockets of the namespace that was last looked at. One serves all processes of a sample; zero is its start.
struct socket_view {
    struct tcp_sockets sockets;
    bool is_read;
    ino_t namespace;
};

void socket_view_deinit(struct socket_view *view);

// Adds what has happened since the last call.
struct sonde_error *traffic_update(struct traffic *traffic, const struct poller *poller, struct socket_view *view);
