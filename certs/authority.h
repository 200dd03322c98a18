// The certificate authority: a folder with ca.crt, ca.key, a copy of all it issued in issued/, and `revoked`.
#pragma once

#include "certs/credential.h"

#define AUTHORITY_KEY_FILE "ca.key"

// Makes the folder if need be. An authority that is already there is an error.
struct sonde_error *authority_create(const char *dir);

// Writes a certs folder to `out_dir`; a device's gets the revocations too. It never replaces an identity.
struct sonde_error *authority_issue(const char *dir, const struct subject *subject, const char *out_dir);

struct issued {
    struct certificate_facts facts;
    bool revoked;
};

VEC_TYPE(issued_vec, struct issued)

// Devices first, then by name.
struct sonde_error *authority_list(const char *dir, struct issued_vec *list);

// Revokes every client certificate of that name, and counts those that were still good.
struct sonde_error *authority_revoke(const char *dir, const char *name, size_t *ret_count);
