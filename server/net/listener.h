// A listening socket: TCP, or Unix.
#pragma once

#include <event2/event.h>

#include "proto/address.h"

struct listener;

// The callee owns `fd`.
typedef void listener_callback(void *context, int fd, const struct socket_address *peer);

// `where` is HOST:PORT. The host is an address, "localhost", or empty for every address of both families.
struct sonde_error *listener_create_tcp(struct event_base *base, const char *where, listener_callback *accepted,
                                        void *context, struct listener **ret);

// Every local user can connect; what each may do is the policy's business. A dead server's socket is replaced.
struct sonde_error *listener_create_unix(struct event_base *base, const char *path, listener_callback *accepted,
                                         void *context, struct listener **ret);

void listener_destroy(struct listener *listener);
DEFINE_AUTO(listener)

// With the port that the kernel has picked for 0.
const char *listener_name(const struct listener *listener);
