// A call that waits, on top of those that do not.
#include "client/lib/client.h"

struct sonde_error *client_wait(struct sonde_client *client, void *context, const bool *done)
{
    struct event_base *base = sonde_client_base(client);
    while (!*done) {
        if (event_base_loop(base, EVLOOP_ONCE) != 0 || (!*done && event_base_got_break(base))) {
            sonde_client_cancel(client, context);
            return sonde_error_create(SONDE_CANCELLED, "interrupted while waiting for the device");
        }
    }
    return NULL;
}

struct waiter {
    struct sonde_client *client;
    const char *method;
    struct buf response;
    struct sonde_error *error;
    bool done;
};

static void waiter_deinit(struct waiter *waiter)
{
    buf_deinit(&waiter->response);
}

static void on_response(void *argument, struct sonde_bytes body, bool end, struct sonde_error *err)
{
    struct waiter *waiter = argument;
    waiter->done = true;
    waiter->error =
        end ? err
            : sonde_error_create(SONDE_INVALID_ARGUMENT, "%s gives a stream; use sonde_client_call()", waiter->method);
    buf_append(&waiter->response, body.data, body.size);
    sonde_client_cancel(waiter->client, waiter);
}

struct sonde_error *sonde_client_call_and_wait(struct sonde_client *client, const char *method,
                                               struct sonde_bytes request, struct sonde_bytes *ret)
{
    SCOPED(waiter) waiter = { client, method };
    TRY(sonde_client_call(client, method, request, on_response, &waiter));
    TRY(client_wait(client, &waiter, &waiter.done));
    TRY(waiter.error);
    return ret ? api_give_bytes(&waiter.response, ret) : NULL;
}

struct sonde_error *sonde_connect(const char *device, const char *certs, struct sonde_client **ret)
{
    struct sonde_client_options options = { .size = sizeof options, .device = device, .certs = certs };
    AUTO(sonde_client) client = NULL;
    TRY(sonde_client_create(NULL, &options, &client));
    TRY(sonde_error_wrap(sonde_client_call_and_wait(client, "GetCapabilities", (struct sonde_bytes){ 0 }, NULL), "%s",
                         sonde_client_info(client)->label));
    *ret = TAKE(client);
    return NULL;
}
