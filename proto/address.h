// Network addresses as people write them.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "common/error.h"

enum {
    DEFAULT_PORT = 50051
};

#define SYSTEM_SOCKET_DIR "/run/sonde" // For root's sonded.
#define SOCKET_NAME "sonded.sock"
#define STARTED_SOCKET_NAME "started.sock" // In user_runtime_dir(), for the server of `sonde record -s`.

struct host_port {
    char host[256]; // May be empty.
    uint16_t port;
};

// HOST, HOST:PORT, [IPV6], [IPV6]:PORT or a bare IPv6 address. Without a port it is `default_port`.
struct sonde_error *host_port_parse(const char *text, uint16_t default_port, struct host_port *ret);

struct socket_address {
    union {
        struct sockaddr any;
        struct sockaddr_storage storage;
    };
    socklen_t size;
};

// False unless the host is an IPv4 or IPv6 address.
bool socket_address_from_numeric(const struct host_port *where, struct socket_address *ret);
struct sonde_error *socket_address_from_path(const char *path, struct socket_address *ret);

struct address_text {
    char text[128];
};

// "127.0.0.1:50051", "[::1]:50051" or "unix:/path".
struct address_text socket_address_text(const struct socket_address *address);

// Sets up a TCP socket for a live stream.
void socket_tune_tcp(int fd);

// Where a user's own sonded keeps its socket: a folder that only this user can enter, made if `create` is set.
struct sonde_error *user_runtime_dir(bool create, char **ret);

// Where this user's sonded listens unless told otherwise.
struct sonde_error *default_socket_path(bool create, char **ret);
