// The little of libcurl's ABI that the hooks use, and what it says about a transfer. Building needs no libcurl.
#pragma once

#include "plugins/http/program/post.h"

enum {
    CURLMSG_DONE = 1,
    CURLOPT_VERBOSE = 41,
    CURLOPT_DEBUGFUNCTION = 20094,
    CURLINFO_HEADER_OUT = 2,
    CURLINFO_DATA_IN,
    CURLINFO_DATA_OUT,
    RESULT_UNREAD = -1, // No CURLcode: the handle was taken away, and the program has not asked how it went.
};

struct curl_message {
    int kind;
    void *easy;
    int result;
};

// One of the process's copies of the library.
struct libcurl {
    int (*getinfo)(void *easy, int info, ...);
    int (*setopt)(void *easy, int option, ...);
    const char *(*strerror)(int result);
};

// The one that has `function`. False if it lacks any of the above.
bool libcurl_find(const void *function, struct libcurl *ret);

// The texts are valid until the handle is used again.
struct bytes libcurl_url(const struct libcurl *curl, void *easy);
void libcurl_describe(const struct libcurl *curl, void *easy, int result, struct http_event *ret);
