#include <mbedtls/oid.h>
#include <stdio.h>

#include "common/mbedtls_compat.h"
#include "proto/tls_internal.h"

enum {
    LARGEST_RECORD = 16384
};

struct tls {
    struct tls_context *context;
    mbedtls_ssl_context ssl;
    struct bytes in; // The rest of what tls_receive() was given.
    struct evbuffer *out;
    char *device_name;
    struct tls_peer peer;
    bool has_peer, established;
};

static int take_ciphertext(void *context, unsigned char *data, size_t size)
{
    struct tls *tls = context;
    if (!tls->in.size)
        return MBEDTLS_ERR_SSL_WANT_READ;
    size = MIN(size, tls->in.size);
    memcpy(data, tls->in.data, size);
    tls->in = (struct bytes){ tls->in.data + size, tls->in.size - size };
    return (int)size;
}

// Takes everything, so mbedTLS never has a partial write to retry.
static int give_ciphertext(void *context, const unsigned char *data, size_t size)
{
    struct tls *tls = context;
    return evbuffer_add(tls->out, data, size) == 0 ? (int)size : MBEDTLS_ERR_SSL_ALLOC_FAILED;
}

// False if the value is too long or has a NUL: cut short, it could pass for somebody else's.
static bool copy_attribute(const mbedtls_x509_buf *value, char *out, size_t size)
{
    return (size_t)snprintf(out, size, "%.*s", (int)value->len, (const char *)value->p) == value->len &&
           value->len < size;
}

static bool read_peer(const mbedtls_x509_crt *certificate, struct tls_peer *peer)
{
    *peer = (struct tls_peer){ .serial_size = MIN(certificate->serial.len, sizeof peer->serial) };
    memcpy(peer->serial, certificate->serial.p, peer->serial_size);
    bool whole = peer->serial_size == certificate->serial.len;
    for (const mbedtls_x509_name *part = &certificate->subject; part; part = part->next) {
        if (!MBEDTLS_OID_CMP(MBEDTLS_OID_AT_CN, &part->oid))
            whole &= copy_attribute(&part->val, peer->name, sizeof peer->name);
        else if (!MBEDTLS_OID_CMP(MBEDTLS_OID_AT_ORG_UNIT, &part->oid))
            whole &= copy_attribute(&part->val, peer->role, sizeof peer->role);
    }
    return whole;
}

static int check_certificate(void *argument, mbedtls_x509_crt *certificate, int depth, uint32_t *flags)
{
    struct tls *tls = argument;
    const struct tls_context *context = tls->context;
    // A clock that is earlier than the device's own certificate has never been set.
    if (context->is_device && mbedtls_x509_time_is_future(&context->certificate.valid_from))
        *flags &= ~(uint32_t)(MBEDTLS_X509_BADCERT_FUTURE | MBEDTLS_X509_BADCERT_EXPIRED);
    if (depth > 0)
        return 0;
    tls->has_peer = true;
    if (!read_peer(certificate, &tls->peer))
        *flags |= MBEDTLS_X509_BADCERT_OTHER;
    struct bytes serial = { tls->peer.serial, tls->peer.serial_size };
    if (context->is_revoked && context->is_revoked(context->revocation_context, serial))
        *flags |= MBEDTLS_X509_BADCERT_REVOKED;
    return 0;
}

struct sonde_error *tls_create(struct tls_context *context, const char *device_name, struct evbuffer *out,
                               struct tls **ret)
{
    AUTO(tls) tls = calloc(1, sizeof *tls);
    if (!tls)
        return sonde_error_no_memory();
    tls->context = context;
    tls->out = out;
    mbedtls_ssl_init(&tls->ssl);
    if (device_name && !(tls->device_name = strdup(device_name)))
        return sonde_error_no_memory();
    int result = mbedtls_ssl_setup(&tls->ssl, &context->config);
    if (result == 0 && device_name)
        result = mbedtls_ssl_set_hostname(&tls->ssl, device_name);
    if (result != 0)
        return tls_library_error(SONDE_INTERNAL, "set up TLS", result);
    mbedtls_ssl_set_bio(&tls->ssl, tls, give_ciphertext, take_ciphertext, NULL);
    mbedtls_ssl_set_verify(&tls->ssl, check_certificate, tls);
    *ret = TAKE(tls);
    return NULL;
}

void tls_destroy(struct tls *tls)
{
    if (!tls)
        return;
    compat_ssl_free(&tls->ssl);
    free(tls->device_name);
    free(tls);
}

static struct sonde_error *refusal(struct tls *tls, int result)
{
    struct tls_failure failure = {
        .is_device = tls->context->is_device,
        .result = result,
        .alert = result == MBEDTLS_ERR_SSL_FATAL_ALERT_MESSAGE ? compat_last_alert(&tls->ssl) : -1,
        .peer_name = tls->peer.name,
        .wanted_name = tls->device_name,
    };
    uint32_t flags = mbedtls_ssl_get_verify_result(&tls->ssl);
    failure.verify_flags = flags == UINT32_MAX ? 0 : flags;
    return tls_explain(&failure);
}

// Where mbedTLS sends no alert of its own.
static struct sonde_error *turn_away(struct tls *tls, uint32_t flags)
{
    mbedtls_ssl_send_alert_message(&tls->ssl, MBEDTLS_SSL_ALERT_LEVEL_FATAL, tls_alert_for(flags));
    return tls_explain(&(struct tls_failure){
        .is_device = tls->context->is_device,
        .result = MBEDTLS_ERR_X509_CERT_VERIFY_FAILED,
        .verify_flags = flags,
        .alert = -1,
        .peer_name = tls->peer.name,
        .wanted_name = tls->device_name ? tls->device_name : "",
    });
}

static struct sonde_error *advance_handshake(struct tls *tls)
{
    int result = compat_handshake(&tls->ssl);
    if (result == MBEDTLS_ERR_SSL_WANT_READ)
        return NULL;
    if (result != 0 && result != MBEDTLS_ERR_SSL_NO_CLIENT_CERTIFICATE)
        return refusal(tls, result);
    // A finished handshake does not mean that the certificate is good: see COMPAT_DEVICE_AUTHMODE.
    bool missing = result != 0 || !tls->has_peer;
    uint32_t flags = missing ? MBEDTLS_X509_BADCERT_MISSING : mbedtls_ssl_get_verify_result(&tls->ssl);
    if (flags)
        return turn_away(tls, flags);
    tls->established = true;
    return NULL;
}

struct sonde_error *tls_receive(struct tls *tls, struct bytes in, struct buf *plain)
{
    tls->in = in;
    if (!tls->established)
        TRY(advance_handshake(tls));
    while (tls->established) {
        uint8_t *end = buf_reserve(plain, LARGEST_RECORD);
        if (!end)
            return sonde_error_no_memory();
        size_t unread = tls->in.size;
        int result = mbedtls_ssl_read(&tls->ssl, end, LARGEST_RECORD);
        // After a goodbye, the end of the connection is what tells the owner.
        if (result == MBEDTLS_ERR_SSL_PEER_CLOSE_NOTIFY)
            return NULL;
        // In TLS 1.3, a client learns only here that its certificate was refused.
        if (result == MBEDTLS_ERR_SSL_FATAL_ALERT_MESSAGE)
            return refusal(tls, result);
        if (result > 0)
            plain->size += (size_t)result;
        else if (result != 0 && result != MBEDTLS_ERR_SSL_WANT_READ)
            return tls_library_error(SONDE_UNAVAILABLE, "the link is damaged", result);
        else if (!tls->in.size || tls->in.size == unread)
            break;
    }
    return NULL;
}

struct sonde_error *tls_send(struct tls *tls, struct bytes plain)
{
    for (size_t sent = 0; sent < plain.size;) {
        int result = mbedtls_ssl_write(&tls->ssl, plain.data + sent, plain.size - sent);
        if (result < 0)
            return tls_library_error(SONDE_UNAVAILABLE, "encrypt", result);
        sent += (size_t)result;
    }
    return NULL;
}

void tls_send_goodbye(struct tls *tls)
{
    mbedtls_ssl_close_notify(&tls->ssl);
}

bool tls_is_established(const struct tls *tls)
{
    return tls->established;
}

const struct tls_peer *tls_peer(const struct tls *tls)
{
    return &tls->peer;
}

const char *tls_cipher(const struct tls *tls)
{
    return mbedtls_ssl_get_ciphersuite(&tls->ssl);
}

const char *tls_protocol(const struct tls *tls)
{
    const char *chosen = mbedtls_ssl_get_alpn_protocol(&tls->ssl);
    return chosen ? chosen : TLS_ALPN_FRAMES;
}
