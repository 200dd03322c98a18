// SHA-256 as text. Header only, so that just its includers link mbedTLS.
#pragma once

#include <stdio.h>

#include "common/mbedtls_compat.h"

enum {
    SHA256_SIZE = 32,
    SHA256_HEX_SIZE = 2 * SHA256_SIZE + 1
};

static inline void sha256_begin(mbedtls_sha256_context *context)
{
    mbedtls_sha256_init(context);
    compat_sha256_starts(context);
}

// Also frees `context`.
static inline void sha256_finish_hex(mbedtls_sha256_context *context, char hex[SHA256_HEX_SIZE])
{
    uint8_t digest[SHA256_SIZE] = { 0 };
    compat_sha256_finish(context, digest);
    mbedtls_sha256_free(context);
    for (size_t i = 0; i < sizeof digest; i++)
        snprintf(hex + 2 * i, 3, "%02x", digest[i]);
}

static inline void sha256_hex(struct bytes data, char hex[SHA256_HEX_SIZE])
{
    mbedtls_sha256_context context;
    sha256_begin(&context);
    compat_sha256_update(&context, data.data, data.size);
    sha256_finish_hex(&context, hex);
}
