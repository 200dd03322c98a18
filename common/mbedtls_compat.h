// Everything that differs between mbedTLS 2.28 and 3.6. Results are mbedTLS's own: 0, or a negative code.
#pragma once

#include <mbedtls/pk.h>
#include <mbedtls/sha256.h>
#include <mbedtls/ssl.h>
#include <mbedtls/version.h>
#include <mbedtls/x509_crt.h>

#include "common/base.h"
#include "common/thread.h"

// 3.6.0 does not say why TLS 1.3 refused a certificate, and has room for the keys of only 32 handshakes.
#if MBEDTLS_VERSION_NUMBER < 0x021c0000 || MBEDTLS_VERSION_MAJOR > 3 ||                                                \
    (MBEDTLS_VERSION_MAJOR == 3 && MBEDTLS_VERSION_NUMBER < 0x03060100)
#error "Sonde needs mbedTLS 2.28, or 3.6.1 or a later 3.6"
#endif
#if defined(MBEDTLS_USE_PSA_CRYPTO) && !defined(MBEDTLS_THREADING_C)
#error "an mbedTLS with MBEDTLS_USE_PSA_CRYPTO also needs MBEDTLS_THREADING_C"
#endif

// TLS 1.3 keeps a handshake's keys in PSA's one store, which by default has no lock. This holds ours for the rest of
// the scope.
#if MBEDTLS_VERSION_MAJOR >= 3 && !defined(MBEDTLS_THREADING_C)
__attribute__((weak)) pthread_mutex_t compat_psa_lock = PTHREAD_MUTEX_INITIALIZER; // Weak, so includers share one.
#define COMPAT_HOLD_PSA() HOLD(&compat_psa_lock)
#else
#define COMPAT_HOLD_PSA() (void)0
#endif

// In TLS 1.3, mbedTLS refuses a client with an alert under keys that the client has already dropped. So such a device
// lets the handshake finish, and then refuses by itself.
#ifdef MBEDTLS_SSL_PROTO_TLS1_3
#define COMPAT_DEVICE_AUTHMODE MBEDTLS_SSL_VERIFY_OPTIONAL
#else
#define COMPAT_DEVICE_AUTHMODE MBEDTLS_SSL_VERIFY_REQUIRED
#endif

typedef int compat_rng(void *state, unsigned char *out, size_t size);

// In both versions:
//
// compat_crypto_init()  comes before any other use of mbedTLS, and may be repeated.
// compat_parse_key()    takes PEM with its terminating zero counted in `size`.
// compat_last_alert()   gives the alert's description, right after MBEDTLS_ERR_SSL_FATAL_ALERT_MESSAGE.

#if MBEDTLS_VERSION_MAJOR >= 3

#include <psa/crypto.h>

static inline int compat_crypto_init(void)
{
    COMPAT_HOLD_PSA();
    return psa_crypto_init() == PSA_SUCCESS ? 0 : MBEDTLS_ERR_SSL_INTERNAL_ERROR;
}

static inline int compat_parse_key(mbedtls_pk_context *key, const uint8_t *pem, size_t size, compat_rng *rng,
                                   void *rng_state)
{
    return mbedtls_pk_parse_key(key, pem, size, NULL, 0, rng, rng_state);
}

static inline int compat_check_pair(const mbedtls_pk_context *public_key, const mbedtls_pk_context *private_key,
                                    compat_rng *rng, void *rng_state)
{
    return mbedtls_pk_check_pair(public_key, private_key, rng, rng_state);
}

static inline int compat_set_serial(mbedtls_x509write_cert *writer, uint8_t *number, size_t size)
{
    return mbedtls_x509write_crt_set_serial_raw(writer, number, size);
}

static inline void compat_require_tls12(mbedtls_ssl_config *config)
{
    mbedtls_ssl_conf_min_tls_version(config, MBEDTLS_SSL_VERSION_TLS1_2);
}

static inline int compat_last_alert(const mbedtls_ssl_context *ssl)
{
    return ssl->MBEDTLS_PRIVATE(in_msg)[1];
}

#define COMPAT_SHA256(verb) mbedtls_sha256_##verb

#else

static inline int compat_crypto_init(void)
{
    return 0;
}

static inline int compat_parse_key(mbedtls_pk_context *key, const uint8_t *pem, size_t size, compat_rng *rng,
                                   void *rng_state)
{
    return mbedtls_pk_parse_key(key, pem, size, NULL, 0);
}

static inline int compat_check_pair(const mbedtls_pk_context *public_key, const mbedtls_pk_context *private_key,
                                    compat_rng *rng, void *rng_state)
{
    return mbedtls_pk_check_pair(public_key, private_key);
}

static inline int compat_set_serial(mbedtls_x509write_cert *writer, uint8_t *number, size_t size)
{
    mbedtls_mpi serial;
    mbedtls_mpi_init(&serial);
    int result = mbedtls_mpi_read_binary(&serial, number, size);
    if (result == 0)
        result = mbedtls_x509write_crt_set_serial(writer, &serial);
    mbedtls_mpi_free(&serial);
    return result;
}

static inline void compat_require_tls12(mbedtls_ssl_config *config)
{
    mbedtls_ssl_conf_min_version(config, MBEDTLS_SSL_MAJOR_VERSION_3, MBEDTLS_SSL_MINOR_VERSION_3);
}

static inline int compat_last_alert(const mbedtls_ssl_context *ssl)
{
    return ssl->in_msg[1];
}

#define COMPAT_SHA256(verb) mbedtls_sha256_##verb##_ret

#endif

static inline int compat_handshake(mbedtls_ssl_context *ssl)
{
    COMPAT_HOLD_PSA();
    return mbedtls_ssl_handshake(ssl);
}

static inline void compat_ssl_free(mbedtls_ssl_context *ssl)
{
    COMPAT_HOLD_PSA();
    mbedtls_ssl_free(ssl);
}

static inline int compat_sha256_starts(mbedtls_sha256_context *context)
{
    return COMPAT_SHA256(starts)(context, 0);
}

static inline int compat_sha256_update(mbedtls_sha256_context *context, const void *data, size_t size)
{
    return COMPAT_SHA256(update)(context, data, size);
}

static inline int compat_sha256_finish(mbedtls_sha256_context *context, uint8_t digest[32])
{
    return COMPAT_SHA256(finish)(context, digest);
}
