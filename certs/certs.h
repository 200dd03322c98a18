// The trust model, shared by the certificate authority and both ends of a link. docs/security.md explains it.
//
// A certificate's subject is CN=<name>, and for a client also OU=<role>. A device's has its name as a DNS SAN and
// may only serve; a client's may only connect.
#pragma once

#include "common/error.h"
#include "common/vec.h"

// The files of a certs folder, in PEM.
#define CERTS_CA_FILE "ca.crt"
#define CERTS_IDENTITY_FILE "identity.crt"
#define CERTS_KEY_FILE "identity.key"
// On a device, optional: revoked serials, one a line in hex, with '#' comments.
#define CERTS_REVOKED_FILE "revoked"

// In rising order of power.
enum role {
    ROLE_VIEWER,
    ROLE_OPERATOR,
    ROLE_ADMIN,
};

const char *role_name(enum role role);
struct sonde_error *role_parse(const char *name, enum role *ret);

// Lower-case hex without leading zeros.
struct serial {
    char hex[65];
};

struct serial serial_from_bytes(struct bytes number);

// Also takes what other tools print: capitals, "0x" in front and colons between bytes.
bool serial_parse(const char *text, size_t size, struct serial *serial);

VEC_TYPE(revocations, struct serial)

// After adding to a list: puts it in the order that the search needs, with each serial once.
void revocations_sort(struct revocations *list);

// Reads CERTS_REVOKED_FILE in `dir`; without that file the list is empty. On an error `list` is unchanged.
struct sonde_error *revocations_load(const char *dir, struct revocations *list);
bool revocations_contain(const struct revocations *list, const struct serial *serial);
