// Mutual TLS on mbedTLS. It does no I/O: ciphertext comes in as bytes and goes out into a buffer.
#pragma once

#include <event2/buffer.h>

#include "common/buf.h"
#include "common/error.h"

#define TLS_ALPN_FRAMES "sonde/1"
#define TLS_ALPN_GRPC "h2"

// One side's certificates and settings, shared by its connections on one thread.
struct tls_context;

struct tls_options {
    bool is_device;
    const char *dir; // Holds the three PEM files.
    const char *ca_file, *certificate_file, *key_file;
    // On a device: asked during each handshake, with the client certificate's serial number.
    bool (*is_revoked)(void *context, struct bytes serial);
    void *context;
};

struct sonde_error *tls_context_create(const struct tls_options *options, struct tls_context **ret);
void tls_context_destroy(struct tls_context *context);
DEFINE_AUTO(tls_context)

// From the certificate of the other end.
struct tls_peer {
    char name[256];
    char role[32];
    uint8_t serial[32];
    size_t serial_size;
};

struct tls;

// A client gives the name that the device's certificate must have. `out` must outlive the connection.
struct sonde_error *tls_create(struct tls_context *context, const char *device_name, struct evbuffer *out,
                               struct tls **ret);
void tls_destroy(struct tls *tls);
DEFINE_AUTO(tls)

// Advances the handshake, and appends what `in` decrypts to to `plain`. A client starts with no bytes.
// A refusal by either end is SONDE_UNAUTHENTICATED, with the cause and the fix; its errno is ETIME if only the
// validity dates are at fault.
struct sonde_error *tls_receive(struct tls *tls, struct bytes in, struct buf *plain);

// Only once established.
struct sonde_error *tls_send(struct tls *tls, struct bytes plain);
void tls_send_goodbye(struct tls *tls);

bool tls_is_established(const struct tls *tls);
const struct tls_peer *tls_peer(const struct tls *tls);
const char *tls_cipher(const struct tls *tls);

// What ALPN has chosen, or TLS_ALPN_FRAMES if the client has asked for nothing.
const char *tls_protocol(const struct tls *tls);
