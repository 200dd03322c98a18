// The gRPC door: turns a connection's streams into calls. Without nghttp2, absent.c stands in for door.c.
#pragma once

#include "server/net/connection.h"

extern const struct protocol grpc_protocol;

// Fails if this build has no gRPC.
struct sonde_error *grpc_check_built(void);
