// A non-blocking byte stream on an event base: a socket, with or without TLS, or a pair of pipes.
#pragma once

#include <event2/event.h>

#include "proto/tls.h"

struct link;

// Always called from the event loop, never from inside a link_ function. A callback may destroy the link.
struct link_callbacks {
    void (*established)(void *context); // After the TLS handshake; at once without TLS.
    // Gets all unconsumed input, and gives how many bytes it has consumed. Called again while it consumes any.
    size_t (*receive)(void *context, struct bytes input);
    void (*drained)(void *context); // Optional: a backlog has been sent.
    // The last call. `err`, which the callee owns, is NULL if the peer hung up or link_finish() is done.
    void (*closed)(void *context, struct sonde_error *err);
};

struct link_options {
    int in_fd, out_fd;       // May be the same. The link owns them, even if it cannot be created.
    struct tls_context *tls; // NULL for none.
    const char *device_name; // For a TLS client.
    // For a TLS server: sent in the clear to a peer that does not open with a handshake.
    struct bytes answer_to_plain_text;
    const struct link_callbacks *callbacks;
    void *context;
};

struct sonde_error *link_create(struct event_base *base, const struct link_options *options, struct link **ret);
void link_destroy(struct link *link);
DEFINE_AUTO(link)

// Sends what it can and queues the rest. A failure is reported through `closed`.
void link_write(struct link *link, struct bytes data);

// Ends the link with `err`, which is passed on to `closed`.
void link_fail(struct link *link, struct sonde_error *err);

// False once it is on its way to `closed`: what is written then goes nowhere.
bool link_is_open(const struct link *link);

// The bytes queued here. Writers bound it by waiting for `drained`.
size_t link_backlog(const struct link *link);

// The backlog, and what is set aside for input.
size_t link_memory(const struct link *link);

// While paused, nothing is read or delivered.
void link_pause(struct link *link, bool paused);

// Stops delivering, sends the backlog and hangs up, so that the peer can read our last words. Takes a bounded time.
void link_finish(struct link *link);

// NULL without TLS.
const struct tls *link_tls(const struct link *link);
