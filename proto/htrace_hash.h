// The SHA-256 of a trace's payload. mbedTLS computes it in plain C, which would be most of what writing a trace costs.
#pragma once

#include "common/base.h"
#include "common/mbedtls_compat.h"

// Like mbedtls_sha256_update(), with the CPU's SHA instructions where an x86-64 has them.
void htrace_hash_update(mbedtls_sha256_context *context, const uint8_t *data, size_t size);
