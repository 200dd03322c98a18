// The byte counts of the TCP sockets in one network namespace, from sock_diag.
#pragma once

#include "common/error.h"
#include "common/map.h"
#include "common/vec.h"

// Payload only, and each byte once, however often it was sent.
struct tcp_bytes {
    uint64_t sent, received;
};

// Zero is an empty set.
struct tcp_sockets {
    VEC(struct tcp_bytes) counts;
    struct map by_inode;
};

// Replaces the set. `namespace_fd` is an open ns/net, whose use needs CAP_SYS_ADMIN, or -1 for our own namespace.
struct sonde_error *tcp_sockets_read(struct tcp_sockets *sockets, int namespace_fd);
void tcp_sockets_deinit(struct tcp_sockets *sockets);

// Adds the sockets that an open sock_diag socket tells of.
struct sonde_error *tcp_sockets_ask(struct tcp_sockets *sockets, int diag_fd);

// False when memory runs out.
bool tcp_sockets_add(struct tcp_sockets *sockets, uint64_t inode, struct tcp_bytes bytes);
const struct tcp_bytes *tcp_sockets_find(const struct tcp_sockets *sockets, uint64_t inode);
