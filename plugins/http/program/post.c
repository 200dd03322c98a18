#include "plugins/http/program/post.h"

#include <string.h>

#include "plugins/agent/runtime/agent.h"
#include "plugins/http/program/url.h"

static size_t copied_size(const struct http_event *event, enum http_text text)
{
    return MIN(event->texts[text].size, http_text_limit(text));
}

static size_t compose(void *body, const void *posted, const void *ring_config)
{
    const struct http_event *event = posted;
    const struct http_config *config = ring_config;
    struct http_message *message = body;
    char *at = (char *)(message + 1);
    *message = event->facts;
    message->sizes[HTTP_URL] = (uint16_t)url_redact(at, event->texts[HTTP_URL], config);
    at += message->sizes[HTTP_URL];
    for (enum http_text text = HTTP_URL + 1; text < HTTP_TEXT_COUNT; text++) {
        size_t size = text < HTTP_REQUEST_BODY || config->keeps_bodies ? copied_size(event, text) : 0;
        if (size)
            memcpy(at, event->texts[text].data, size);
        message->sizes[text] = (uint16_t)size;
        at += size;
    }
    return (size_t)(at - (char *)body);
}

void http_post(const struct http_event *event)
{
    size_t capacity = sizeof event->facts;
    for (enum http_text text = 0; text < HTTP_TEXT_COUNT; text++)
        capacity += copied_size(event, text); // A redacted URL is never longer.
    agent_post(AGENT_HTTP, capacity, compose, event);
}
