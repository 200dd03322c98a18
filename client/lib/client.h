// Calls to one device, on the caller's event base. The client dials when a call needs a link, and again after it has
// lost one; the calls that were open then fail with SONDE_UNAVAILABLE, and repeating them is up to their maker.
#pragma once

#include <event2/event.h>

#include "client/lib/device.h"
#include "proto/message.h"
#include "proto/service.pb-c.h"

struct sonde_client;

enum sonde_compression {
    SONDE_COMPRESS_REMOTE, // Over TCP and ssh.
    SONDE_COMPRESS_ALWAYS,
    SONDE_COMPRESS_NEVER,
};

// Zero means the default.
struct sonde_client_options {
    const char *device;     // As for sonde_device_parse().
    const char *certs;      // For TCP. The default is sonde_default_certs().
    const char *plugin_dir; // For a private server.
    bool prefer_running;    // In place of a private server, use one that is running on this machine, if any.
    enum sonde_compression compression;
    uint64_t silence_limit; // Nanoseconds without a byte, despite pings, after which a link counts as dead. 10 s.
};

struct sonde_error *sonde_client_create(struct event_base *base, const struct sonde_client_options *options,
                                        struct sonde_client **ret);

// Open calls end without a callback. Not from inside one.
void sonde_client_destroy(struct sonde_client *client);
DEFINE_AUTO(sonde_client)

// Gets each response of a call, always from the loop. `body` is valid until it returns. With `end` the call is over,
// and then `err`, which the callee owns, says if it has failed.
typedef void sonde_response_callback(void *context, struct bytes body, bool end, struct sonde_error *err);

// `method` must outlive the call.
struct sonde_error *sonde_client_call(struct sonde_client *client, const char *method, const ProtobufCMessage *request,
                                      sonde_response_callback *callback, void *context);

// Cancels every open call that has this context. Their callbacks are not called again.
void sonde_client_cancel(struct sonde_client *client, void *context);

// Runs the event base until a callback has set `done`. If the loop is broken first, cancels the calls of `context`.
struct sonde_error *sonde_client_wait(struct sonde_client *client, void *context, const bool *done);

// Runs the event base until a call with a single response is over. `ret` is as for message_unpack(), or NULL.
struct sonde_error *sonde_client_call_and_wait(struct sonde_client *client, const char *method,
                                               const ProtobufCMessage *request,
                                               const ProtobufCMessageDescriptor *response_type, void *ret);

// How far dialling has got, or where it last failed.
enum sonde_dial_step {
    SONDE_STEP_NAME,
    SONDE_STEP_PORT,
    SONDE_STEP_CERTIFICATE,
    SONDE_STEP_HELLO,
    SONDE_STEP_DONE,
};

struct sonde_link_info {
    const struct sonde_device *device;
    enum sonde_dial_step step;
    const Pb__HelloResponse *hello; // NULL until the device has answered once.
    const char *cipher;             // NULL without a TLS link.
    uint64_t bytes_received;        // Frames as they came, compressed or not.
};

struct sonde_link_info sonde_client_info(const struct sonde_client *client);
struct event_base *sonde_client_base(const struct sonde_client *client);
