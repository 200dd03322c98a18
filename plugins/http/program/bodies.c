#include "plugins/http/program/bodies.h"

#include <string.h>

#include "plugins/agent/runtime/agent.h"

struct body {
    size_t size;
    uint8_t data[HTTP_MAX_BODY];
};

struct bodies {
    struct body request, response;
};

static _Atomic bool has_given_way;

static void append(struct body *body, const char *data, size_t size)
{
    size = MIN(size, sizeof body->data - body->size);
    memcpy(body->data + body->size, data, size);
    body->size += size;
}

static int on_debug(void *easy, int kind, const char *data, size_t size, void *context)
{
    const struct transfer *transfer = transfer_find(easy);
    struct bodies *bodies = transfer ? transfer->bodies : NULL;
    if (bodies && kind == CURLINFO_HEADER_OUT) // After a redirect, the last request counts.
        bodies->request.size = bodies->response.size = 0;
    else if (bodies && (kind == CURLINFO_DATA_OUT || kind == CURLINFO_DATA_IN))
        append(kind == CURLINFO_DATA_OUT ? &bodies->request : &bodies->response, data, size);
    return 0;
}

void bodies_begin(const struct libcurl *curl, struct transfer *transfer)
{
    const struct http_config *config = has_given_way ? NULL : agent_post_config(AGENT_HTTP);
    if (!config || !config->keeps_bodies || !(transfer->bodies = agent_map(NULL, sizeof(struct bodies), -1, 0)))
        return;
    curl->setopt(transfer->easy, CURLOPT_DEBUGFUNCTION, on_debug);
    curl->setopt(transfer->easy, CURLOPT_VERBOSE, 1L);
}

void bodies_describe(const struct transfer *transfer, struct http_event *ret)
{
    const struct bodies *bodies = transfer->bodies;
    if (!bodies)
        return;
    ret->texts[HTTP_REQUEST_BODY] = (struct bytes){ bodies->request.data, bodies->request.size };
    ret->texts[HTTP_RESPONSE_BODY] = (struct bytes){ bodies->response.data, bodies->response.size };
}

void bodies_end(const struct libcurl *curl, struct transfer *transfer)
{
    if (!transfer->bodies)
        return;
    curl->setopt(transfer->easy, CURLOPT_VERBOSE, 0L);
    curl->setopt(transfer->easy, CURLOPT_DEBUGFUNCTION, NULL);
    agent_unmap(transfer->bodies, sizeof(struct bodies));
    transfer->bodies = NULL;
}

void bodies_give_way(void)
{
    has_given_way = true;
}
