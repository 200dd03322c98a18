// The certificate authority of `sonde certs`: a folder with its key and a copy of all that it has issued.
#ifndef SONDE_CERTS_H
#define SONDE_CERTS_H

#include <sonde/base.h>

#define SONDE_AUTHORITY_KEY_FILE "ca.key" // Whoever has it can admit anybody.
#define SONDE_REVOKED_FILE "revoked"      // To be copied into each device's certs folder.

// SONDE_CA, or else sonde/ca in the XDG config folder, which need not exist. NULL for none; otherwise free() it.
SONDE_API char *sonde_default_authority(void);

// Makes the folder if need be. An authority that is already there is an error.
SONDE_FALLIBLE struct sonde_error *sonde_authority_create(const char *dir);

// Whether a certificate can be made for these. `role` is "viewer", "operator" or "admin", or NULL for a device.
SONDE_FALLIBLE struct sonde_error *sonde_identity_check(const char *name, const char *role);

// Writes a certs folder to `out_dir`. It never replaces an identity.
SONDE_FALLIBLE struct sonde_error *sonde_authority_issue(const char *dir, const char *name, const char *role,
                                                         const char *out_dir);

// Revokes every client certificate of that name, and counts those that were still good.
SONDE_FALLIBLE struct sonde_error *sonde_authority_revoke(const char *dir, const char *name, size_t *ret_count);

// Each serial on its list, in hex: what a device's RevokeClients takes.
SONDE_FALLIBLE struct sonde_error *
sonde_authority_revocations(const char *dir, void (*visit)(void *context, const char *serial), void *context);

struct sonde_certificate {
    const char *name;
    const char *role;    // NULL for a device.
    const char *serial;  // In hex.
    const char *expires; // "2036-12-24"
    bool revoked;
};

// Devices first, then by name. `certificate` is valid until `visit` returns.
SONDE_FALLIBLE struct sonde_error *
sonde_authority_list(const char *dir, void (*visit)(void *context, const struct sonde_certificate *certificate),
                     void *context);

#endif
