// Turns a failed handshake into a cause and a fix.
#include <errno.h>
#include <mbedtls/error.h>

#include "proto/tls_internal.h"

enum {
    ALERT_CERTIFICATE_REQUIRED = 116 // mbedTLS 2.28 has no name for it.
};

// What one end can hold against a certificate, and the alert that tells the other end.
static const struct fault {
    uint32_t flags;
    int alert;
    const char *text;
    const char *fix;
} faults[] = {
    { MBEDTLS_X509_BADCERT_NOT_TRUSTED, MBEDTLS_SSL_ALERT_MSG_UNKNOWN_CA, "was issued by another CA",
      "issue both ends' certificates from one 'sonde certs init' folder" },
    { MBEDTLS_X509_BADCERT_REVOKED, MBEDTLS_SSL_ALERT_MSG_CERT_REVOKED, "has been revoked",
      "issue a new one with 'sonde certs client'" },
    { MBEDTLS_X509_BADCERT_EXT_KEY_USAGE | MBEDTLS_X509_BADCERT_KEY_USAGE, MBEDTLS_SSL_ALERT_MSG_UNSUPPORTED_CERT,
      "was issued for the other end of a link",
      "a device needs one from 'sonde certs device', and a client one from 'sonde certs client'" },
    { MBEDTLS_X509_BADCERT_EXPIRED, MBEDTLS_SSL_ALERT_MSG_CERT_EXPIRED, "has expired",
      "check the clocks of both ends, or issue a new one" },
    { MBEDTLS_X509_BADCERT_FUTURE, MBEDTLS_SSL_ALERT_MSG_CERT_UNKNOWN, "is not valid yet",
      "check the clocks of both ends" },
    { MBEDTLS_X509_BADCERT_MISSING, ALERT_CERTIFICATE_REQUIRED, "is missing",
      "connect with a folder from 'sonde certs client'" },
};

uint8_t tls_alert_for(uint32_t verify_flags)
{
    for (const struct fault *fault = faults; fault < faults + COUNT_OF(faults); fault++)
        if (verify_flags & fault->flags)
            return (uint8_t)fault->alert;
    return MBEDTLS_SSL_ALERT_MSG_BAD_CERT;
}

struct sonde_error *tls_library_error(enum sonde_code code, const char *what, int result)
{
    char text[160];
    mbedtls_strerror(result, text, sizeof text);
    return sonde_error_create(code, "%s: %s", what, text);
}

static struct sonde_error *describe(const struct tls_failure *failure)
{
    const char *peer = failure->is_device ? "client" : "device";
    for (const struct fault *fault = faults; fault < faults + COUNT_OF(faults); fault++) {
        if (failure->verify_flags & fault->flags)
            return sonde_error_create(SONDE_UNAUTHENTICATED, "the %s's certificate%s%s%s %s; %s", peer,
                                      *failure->peer_name ? " '" : "", failure->peer_name,
                                      *failure->peer_name ? "'" : "", fault->text, fault->fix);
        if (failure->alert == fault->alert)
            return sonde_error_create(SONDE_UNAUTHENTICATED, "the %s refused our certificate, which %s; %s", peer,
                                      fault->text, fault->fix);
    }
    if (failure->verify_flags & MBEDTLS_X509_BADCERT_CN_MISMATCH)
        return sonde_error_create(SONDE_UNAUTHENTICATED,
                                  "the device's certificate has the name '%s', not '%s'; if that is the device you "
                                  "want, write its address as %s@HOST:PORT",
                                  failure->peer_name, failure->wanted_name, failure->peer_name);
    if (failure->alert >= 0)
        return sonde_error_create(SONDE_UNAUTHENTICATED, "the %s refused the TLS handshake with alert %d", peer,
                                  failure->alert);
    return sonde_error_hint(tls_library_error(SONDE_UNAUTHENTICATED, "the TLS handshake failed", failure->result),
                            failure->is_device ? "clients need TLS 1.2 or later with ECDHE and an AEAD cipher"
                                               : "is it sonded that listens on that port?");
}

struct sonde_error *tls_explain(const struct tls_failure *failure)
{
    struct sonde_error *err = describe(failure);
    uint32_t date_flags = MBEDTLS_X509_BADCERT_EXPIRED | MBEDTLS_X509_BADCERT_FUTURE;
    bool dates = failure->verify_flags ? !(failure->verify_flags & ~date_flags)
                                       : failure->alert == MBEDTLS_SSL_ALERT_MSG_CERT_EXPIRED ||
                                             failure->alert == MBEDTLS_SSL_ALERT_MSG_CERT_UNKNOWN;
    if (dates && err != sonde_error_no_memory())
        err->errno_value = ETIME;
    return err;
}
