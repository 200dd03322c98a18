// What a program posts when a request begins and ends. The layout is the same for 32- and 64-bit programs.
#pragma once

#include "common/base.h"

// In each ring.
struct http_config {
    uint8_t keeps_query, keeps_credentials, keeps_bodies;
};

enum http_text {
    HTTP_URL,
    HTTP_METHOD,
    HTTP_ERROR,
    HTTP_PROTOCOL,
    HTTP_ADDRESS,
    HTTP_REQUEST_BODY,
    HTTP_RESPONSE_BODY,
    HTTP_TEXT_COUNT,
};

enum {
    HTTP_MAX_URL = 2048,
    HTTP_MAX_WORD = 256,
    HTTP_MAX_BODY = 4096,
};

static inline size_t http_text_limit(enum http_text text)
{
    return text == HTTP_URL ? HTTP_MAX_URL : text < HTTP_REQUEST_BODY ? HTTP_MAX_WORD : HTTP_MAX_BODY;
}

// As HttpResult in network_profiler.proto. The texts follow in order, without terminators.
struct http_message {
    uint64_t elapsed_ns, dns_ns, connect_ns, tls_ns, first_byte_ns, total_ns;
    uint64_t bytes_sent, bytes_received;
    uint32_t id, status, redirects;
    uint16_t is_end, is_reused;
    uint16_t sizes[HTTP_TEXT_COUNT], unused;
};

_Static_assert(sizeof(struct http_message) == 96, "the layout has changed");
