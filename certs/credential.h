// A P-256 key with its certificate: making one, and reading one back. No files are involved.
#pragma once

#include "certs/certs.h"
#include "common/buf.h"

enum subject_kind {
    SUBJECT_AUTHORITY,
    SUBJECT_DEVICE,
    SUBJECT_CLIENT,
};

struct subject {
    enum subject_kind kind;
    char name[65];  // X.509 allows 64 characters.
    enum role role; // Of a client.
};

// Checks that `name` suits that kind of certificate.
struct sonde_error *subject_init(struct subject *subject, enum subject_kind kind, const char *name, enum role role);

// Both are terminated PEM text.
struct credential {
    struct buf certificate;
    struct buf key;
};

// Wipes the key.
void credential_deinit(struct credential *credential);

// A fresh key, and a certificate for it that `issuer` signs. Without an issuer it signs itself.
struct sonde_error *credential_issue(const struct subject *subject, struct credential *issuer, struct credential *out);

// The two halves of that, for a key that is made elsewhere. The first leaves `out` without a certificate.
struct sonde_error *credential_make_key(struct credential *out, struct buf *public_key);
struct sonde_error *credential_certify(const struct subject *subject, struct buf *public_key, struct credential *issuer,
                                       struct buf *certificate);

struct certificate_facts {
    struct subject subject;
    struct serial serial;
    char expires[16]; // "2036-12-24"
};

struct sonde_error *certificate_describe(struct buf *pem, struct certificate_facts *facts);
