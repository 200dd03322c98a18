// gRPC's own formats inside HTTP/2: the prefix of a message, and the values of two headers.
#pragma once

#include "common/buf.h"

#define GRPC_MAX_RESPONSE (4 * MIB) // What clients take by default.

enum {
    GRPC_PREFIX_SIZE = 5
};

struct grpc_prefix {
    uint8_t flag; // 1 if the message is compressed.
    uint32_t size;
};

struct grpc_prefix grpc_prefix_read(const uint8_t from[GRPC_PREFIX_SIZE]);
void grpc_prefix_write(uint32_t size, uint8_t to[GRPC_PREFIX_SIZE]);

#define GRPC_NO_TIMEOUT UINT64_MAX

// `grpc-timeout`, such as "250m", in nanoseconds. More than a year is GRPC_NO_TIMEOUT. False if it is malformed.
bool grpc_parse_timeout(struct bytes text, uint64_t *ret);

// Appends `text` as a `grpc-message`: percent-encoded, and cut to a size that clients accept.
void grpc_append_status_message(struct buf *out, const char *text);

bool grpc_is_content_type(struct bytes text);
