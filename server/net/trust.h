// The device's certificates, and its list of revoked clients, which is followed while the server runs.
#pragma once

#include <event2/event.h>

#include "proto/tls.h"

struct trust;

// `changed` is called after the list has been read anew.
struct sonde_error *trust_create(struct event_base *base, const char *dir, void (*changed)(void *context),
                                 void *context, struct trust **ret);
void trust_destroy(struct trust *trust);
DEFINE_AUTO(trust)

struct tls_context *trust_tls(const struct trust *trust);
bool trust_is_revoked(const struct trust *trust, struct bytes serial);

// Reads the list now. One that cannot be read leaves the last good one in force.
void trust_reload(struct trust *trust);
