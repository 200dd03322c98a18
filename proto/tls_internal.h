// Shared by tls.c, tls_context.c and tls_refusal.c.
#pragma once

#include <mbedtls/ctr_drbg.h>
#include <mbedtls/entropy.h>
#include <mbedtls/ssl.h>

#include "proto/tls.h"

struct tls_context {
    bool is_device;
    bool (*is_revoked)(void *context, struct bytes serial);
    void *revocation_context;
    mbedtls_entropy_context entropy;
    mbedtls_ctr_drbg_context random;
    mbedtls_x509_crt ca, certificate;
    mbedtls_pk_context key;
    mbedtls_ssl_config config;
    int suites[10]; // Ends with 0.
};

// Why a handshake failed.
struct tls_failure {
    bool is_device;
    int result;            // mbedTLS's error.
    uint32_t verify_flags; // What we held against the peer's certificate.
    int alert;             // What the peer held against ours, or -1.
    const char *peer_name;
    const char *wanted_name;
};

struct sonde_error *tls_explain(const struct tls_failure *failure);

// The alert that tells the peer what we hold against its certificate.
uint8_t tls_alert_for(uint32_t verify_flags);

// "<what>: <mbedTLS's text for result>"
struct sonde_error *tls_library_error(enum sonde_code code, const char *what, int result);
