// A call that waits, on top of those that do not.
#include "client/lib/client.h"

struct sonde_error *sonde_client_wait(struct sonde_client *client, void *context, const bool *done)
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
    const ProtobufCMessageDescriptor *response_type;
    void *ret;
    struct sonde_error *error;
    bool done;
};

static void on_response(void *argument, struct bytes body, bool end, struct sonde_error *err)
{
    struct waiter *waiter = argument;
    waiter->done = end;
    if (end)
        waiter->error = err || !waiter->ret ? err : message_unpack(waiter->response_type, body, waiter->ret);
}

struct sonde_error *sonde_client_call_and_wait(struct sonde_client *client, const char *method,
                                               const ProtobufCMessage *request,
                                               const ProtobufCMessageDescriptor *response_type, void *ret)
{
    struct waiter waiter = { .response_type = response_type, .ret = ret };
    TRY(sonde_client_call(client, method, request, on_response, &waiter));
    TRY(sonde_client_wait(client, &waiter, &waiter.done));
    return waiter.error;
}
