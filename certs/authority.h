// The certificate authority: a folder with ca.crt, ca.key, a copy of all it issued in issued/, and `revoked`.
#pragma once

#include "certs/credential.h"

#define AUTHORITY_KEY_FILE "ca.key"

// Makes the folder if need be. An authority that is already there is an error.
struct sonde_error *authority_create(const char *dir);

// Writes a certs folder to `out_dir`; a device's gets the revocations too. It never replaces an identity.
struct sonde_error *authority_issue(const char *dir, const struct subject *subject, const char *out_dir);

// The files of a device's certs folder, but for the key.
struct device_papers {
    struct buf ca, certificate, revoked;
};

void device_papers_deinit(struct device_papers *papers);

// For a key that a device has made itself.
struct sonde_error *authority_certify(const char *dir, const struct subject *subject, struct buf *public_key,
                                      struct device_papers *papers);

struct sonde_error *authority_revocations(const char *dir, struct revocations *list);

struct issued {
    struct certificate_facts facts;
    bool revoked;
};

VEC_TYPE(issued_vec, struct issued)

// Devices first, then by name.
struct sonde_error *authority_list(const char *dir, struct issued_vec *list);

// Revokes every client certificate of that name, and counts those that were still good.
struct sonde_error *authority_revoke(const char *dir, const char *name, size_t *ret_count);
