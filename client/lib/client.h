// What the library's own files do with a client, besides sonde/client.h.
#pragma once

#include <event2/event.h>

#include "client/lib/api.h"
#include "proto/service.pb-c.h"

// sonde_client_call() with a message.
struct sonde_error *client_call(struct sonde_client *client, const char *method, const ProtobufCMessage *request,
                                sonde_response_callback *callback, void *context);

// HelloResponse.instance, or 0 until the device has answered once.
uint64_t client_server_instance(const struct sonde_client *client);

// For when that has changed.
struct sonde_error *client_restart_error(void);

// Runs the event base until a callback has set `done`. If the loop is broken first, cancels the calls of `context`.
struct sonde_error *client_wait(struct sonde_client *client, void *context, const bool *done);
