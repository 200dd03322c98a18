#include "plugins/http/program/libcurl.h"

#include <string.h>

#include "plugins/agent/runtime/hook.h"

enum {
    STRING = 0x100000,
    LONG = 0x200000,
    DOUBLE = 0x300000, // Every version has these, unlike their integer forms.

    EFFECTIVE_URL = STRING + 1,
    RESPONSE_CODE = LONG + 2,
    TOTAL_TIME = DOUBLE + 3,
    NAMELOOKUP_TIME = DOUBLE + 4,
    CONNECT_TIME = DOUBLE + 5,
    SIZE_UPLOAD = DOUBLE + 7,
    SIZE_DOWNLOAD = DOUBLE + 8,
    REQUEST_SIZE = LONG + 12,
    CONTENT_LENGTH_DOWNLOAD = DOUBLE + 15,
    STARTTRANSFER_TIME = DOUBLE + 17,
    REDIRECT_COUNT = LONG + 20,
    NUM_CONNECTS = LONG + 26,
    PRIMARY_IP = STRING + 32,
    APPCONNECT_TIME = DOUBLE + 33,
    HTTP_VERSION = LONG + 46,
    EFFECTIVE_METHOD = STRING + 58,
};

enum {
    NOT_MODIFIED = 304,
    REMEMBERED = 24, // Hooked functions times copies of the library. Further ones are looked up each time.
};

bool libcurl_find(const void *function, struct libcurl *ret)
{
    static struct {
        const void *_Atomic function;
        struct libcurl curl;
    } known[REMEMBERED];
    static _Atomic size_t count;
    for (size_t i = 0; i < REMEMBERED; i++) {
        if (known[i].function == function) {
            *ret = known[i].curl;
            return true;
        }
    }
    *ret = (struct libcurl){ hook_sibling(function, "curl_easy_getinfo"), hook_sibling(function, "curl_easy_setopt"),
                             hook_sibling(function, "curl_easy_strerror") };
    if (!ret->getinfo || !ret->setopt || !ret->strerror)
        return false;
    size_t index = count < REMEMBERED ? count++ : REMEMBERED;
    if (index < REMEMBERED) {
        known[index].curl = *ret;
        known[index].function = function;
    }
    return true;
}

struct handle {
    const struct libcurl *curl;
    void *easy;
};

// An older library leaves alone what it does not know.
static struct bytes text(struct handle handle, int info)
{
    const char *value = NULL;
    handle.curl->getinfo(handle.easy, info, &value);
    return http_text_of(value);
}

static uint32_t count(struct handle handle, int info)
{
    long value = 0;
    handle.curl->getinfo(handle.easy, info, &value);
    return (uint32_t)MAX(value, 0);
}

static uint64_t amount(struct handle handle, int info)
{
    double value = 0;
    handle.curl->getinfo(handle.easy, info, &value);
    return value > 0 ? (uint64_t)value : 0;
}

static uint64_t nanoseconds(struct handle handle, int info)
{
    double seconds = 0;
    handle.curl->getinfo(handle.easy, info, &seconds);
    return seconds > 0 ? (uint64_t)(seconds * 1e6 + 0.5) * NS_PER_US : 0;
}

struct bytes libcurl_url(const struct libcurl *curl, void *easy)
{
    return text((struct handle){ curl, easy }, EFFECTIVE_URL);
}

// libcurl counts each time from the start, and gives a reused connection times of nearly nothing.
static void describe_times(struct handle handle, struct http_message *facts)
{
    facts->total_ns = nanoseconds(handle, TOTAL_TIME);
    facts->first_byte_ns = facts->status ? nanoseconds(handle, STARTTRANSFER_TIME) : 0;
    facts->is_reused = !count(handle, NUM_CONNECTS) && count(handle, REQUEST_SIZE);
    if (facts->is_reused)
        return;
    uint64_t resolved = nanoseconds(handle, NAMELOOKUP_TIME), connected = nanoseconds(handle, CONNECT_TIME);
    uint64_t secured = nanoseconds(handle, APPCONNECT_TIME);
    facts->dns_ns = resolved;
    facts->connect_ns = connected > resolved ? connected - resolved : 0;
    facts->tls_ns = connected && secured > connected ? secured - connected : 0;
}

static bool looks_complete(struct handle handle, const struct http_event *event)
{
    struct bytes method = event->texts[HTTP_METHOD];
    bool has_no_body = event->facts.status == NOT_MODIFIED || (method.size == 4 && !memcmp(method.data, "HEAD", 4));
    return event->facts.status &&
           (has_no_body || event->facts.bytes_received >= amount(handle, CONTENT_LENGTH_DOWNLOAD));
}

void libcurl_describe(const struct libcurl *curl, void *easy, int result, struct http_event *ret)
{
    static const char *const protocols[] = { [1] = "HTTP/1.0", [2] = "HTTP/1.1", [3] = "HTTP/2", [30] = "HTTP/3" };
    struct handle handle = { curl, easy };
    ret->facts.status = count(handle, RESPONSE_CODE);
    ret->facts.redirects = count(handle, REDIRECT_COUNT);
    ret->facts.bytes_sent = amount(handle, SIZE_UPLOAD);
    ret->facts.bytes_received = amount(handle, SIZE_DOWNLOAD);
    describe_times(handle, &ret->facts);
    uint32_t version = count(handle, HTTP_VERSION);
    ret->texts[HTTP_URL] = libcurl_url(curl, easy);
    ret->texts[HTTP_METHOD] = text(handle, EFFECTIVE_METHOD);
    ret->texts[HTTP_PROTOCOL] = http_text_of(version < COUNT_OF(protocols) ? protocols[version] : NULL);
    ret->texts[HTTP_ADDRESS] = text(handle, PRIMARY_IP);
    // Not the error buffer, which may quote the URL.
    if (result > 0)
        ret->texts[HTTP_ERROR] = http_text_of(curl->strerror(result));
    else if (result == RESULT_UNREAD && !looks_complete(handle, ret))
        ret->texts[HTTP_ERROR] = http_text_of("Removed before it finished");
}
