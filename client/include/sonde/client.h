// Calls to one device, on a libevent loop that any number of clients may share. Use them from that loop's thread only.
//
// A client dials when a call needs a link, and again after it has lost one. The calls that were open then fail with
// SONDE_UNAVAILABLE, and repeating them is up to their maker. Methods and their messages are those of service.proto.
#ifndef SONDE_CLIENT_H
#define SONDE_CLIENT_H

#include <sonde/base.h>

struct event_base;
struct sonde_client;

enum sonde_transport {
    SONDE_PRIVATE, // A sonded of our own, for as long as the link lasts.
    SONDE_TCP,
    SONDE_UNIX,
    SONDE_SSH,
};

// Checks a device's address: [NAME@]HOST[:PORT], unix:PATH or ssh://[USER@]HOST[:PORT][/PATH/TO/sonded].
// A name in the inventory stands for its address and its certs folder.
// NULL or "" is a private server: the sonded beside this program, or else the one on the PATH.
SONDE_FALLIBLE struct sonde_error *sonde_device_check(const char *device, enum sonde_transport *ret);

// From SONDE_DEVICE and SONDE_CERTS, or else from sonde/ in the XDG config folder. NULL for none; otherwise free() it.
SONDE_API char *sonde_default_device(void);
SONDE_API char *sonde_default_certs(void);

enum sonde_compression {
    SONDE_COMPRESS_REMOTE, // Over TCP and ssh.
    SONDE_COMPRESS_ALWAYS,
    SONDE_COMPRESS_NEVER,
};

struct sonde_client_options {
    size_t size;
    const char *device;     // As for sonde_device_check().
    const char *certs;      // For TCP: a folder from `sonde certs client`. The default is sonde_default_certs().
    const char *plugin_dir; // For a private server.
    bool prefer_running;    // In place of a private server, use one that is running on this machine, if any.
    enum sonde_compression compression;
    uint64_t silence_limit; // Nanoseconds without a byte, despite pings, after which a link counts as dead. 10 s.
    const char *lease;      // The token that CreateSession calls carry. The default is SONDE_LEASE.
};

// Does not dial yet. `base` must outlive the client. With NULL the client has a loop of its own.
SONDE_FALLIBLE struct sonde_error *
sonde_client_create(struct event_base *base, const struct sonde_client_options *options, struct sonde_client **ret);

// Open calls end without a callback. Not from inside one.
SONDE_API void sonde_client_destroy(struct sonde_client *client);

SONDE_API struct event_base *sonde_client_base(const struct sonde_client *client);

// Gets each response of a call, always from the loop. `body` is valid until it returns. With `end` the call is over,
// and then `err`, which the callee owns, says if it has failed.
typedef void sonde_response_callback(void *context, struct sonde_bytes body, bool end, struct sonde_error *err);

// `method` is a bare name, such as "ListSessions". It and `request` are copied.
SONDE_FALLIBLE struct sonde_error *sonde_client_call(struct sonde_client *client, const char *method,
                                                     struct sonde_bytes request, sonde_response_callback *callback,
                                                     void *context);

// Cancels every open call that has this context. Their callbacks are not called again.
SONDE_API void sonde_client_cancel(struct sonde_client *client, void *context);

// How far dialling has got, or where it last failed.
enum sonde_dial_step {
    SONDE_STEP_NAME,
    SONDE_STEP_PORT,
    SONDE_STEP_CERTIFICATE,
    SONDE_STEP_HELLO,
    SONDE_STEP_DONE,
};

struct sonde_link_info {
    enum sonde_transport transport;
    const char *label; // The device, for messages. Valid as long as the client.
    const char *name;  // TCP: the name in the device's certificate. ssh: the user, or "".
    const char *host;  // TCP and ssh.
    uint16_t port;
    enum sonde_dial_step step;
    const char *client, *role; // Who we are to the device. NULL until it has answered once.
    const char *cipher;        // NULL without a TLS link.
    uint64_t bytes_received;   // Frames as they came, compressed or not.
};

// Valid until the loop runs on.
SONDE_API const struct sonde_link_info *sonde_client_info(struct sonde_client *client);

// The rest blocks: it runs the client's loop, so it is not for callbacks. If something breaks that loop, it fails with
// SONDE_CANCELLED.

// Makes a client with a loop of its own, and waits until the device has accepted it. Both strings may be NULL.
SONDE_FALLIBLE struct sonde_error *sonde_connect(const char *device, const char *certs, struct sonde_client **ret);

// For a method with a single response. `ret` may be NULL.
SONDE_FALLIBLE struct sonde_error *sonde_client_call_and_wait(struct sonde_client *client, const char *method,
                                                              struct sonde_bytes request, struct sonde_bytes *ret);

// The same with both messages in protobuf's text format. free() the result.
SONDE_FALLIBLE struct sonde_error *sonde_client_call_text(struct sonde_client *client, const char *method,
                                                          const char *request, char **ret);

#endif
