// The device's certificates, and its revoked clients: those in the certs folder's list, which is followed while the
// server runs, and those that admins have sent, which are kept in the state folder.
#pragma once

#include <event2/event.h>

#include "certs/certs.h"
#include "proto/tls.h"

struct trust;

// `changed` is called after the list has been read anew.
struct sonde_error *trust_create(struct event_base *base, const char *dir, const char *state_dir,
                                 void (*changed)(void *context), void *context, struct trust **ret);
void trust_destroy(struct trust *trust);
DEFINE_AUTO(trust)

struct tls_context *trust_tls(const struct trust *trust);
bool trust_is_revoked(const struct trust *trust, const struct serial *serial);

// Reads the lists now. One that cannot be read leaves the last good one in force.
void trust_reload(struct trust *trust);
