// The viewer's HTTP server. It is on loopback, and answers only its own page.
#pragma once

#include <event2/event.h>
#include <event2/keyvalq_struct.h>

#include "common/buf.h"
#include "common/error.h"

struct http_exchange {
    struct evkeyvalq query;
    struct buf body; // Of the request.
    struct buf response;
};

// NULL if the query lacks it.
const char *http_parameter(const struct http_exchange *exchange, const char *name);

struct http_route {
    const char *path; // Behind the token. NULL ends a list.
    bool post;
    const char *content_type;
    // An error becomes status 400, with its message as text.
    struct sonde_error *(*answer)(void *context, struct http_exchange *exchange);
};

struct http;

// Port 0 takes a free one.
struct sonde_error *http_create(struct event_base *base, uint16_t port, const struct http_route *routes, void *context,
                                struct http **ret);
void http_destroy(struct http *http);
DEFINE_AUTO(http)

// With the token, which is all that keeps other users and other sites out.
const char *http_url(const struct http *http);

// Leads there once. It is for a browser's command line, which every user of the machine can read.
const char *http_launch_url(const struct http *http);
