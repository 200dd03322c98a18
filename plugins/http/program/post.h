// The way out of the program for both libcurl's requests and the SDK's. It leaves out what the session did not ask for.
#pragma once

#include "plugins/http/message.h"

struct http_event {
    struct http_message facts; // Without `sizes`.
    struct bytes texts[HTTP_TEXT_COUNT];
};

void http_post(const struct http_event *event);

// `string` may be NULL.
static inline struct bytes http_text_of(const char *string)
{
    return (struct bytes){ (const uint8_t *)string, string ? __builtin_strlen(string) : 0 };
}
