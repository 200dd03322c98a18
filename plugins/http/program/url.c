#include "plugins/http/program/url.h"

#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define SCHEME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ+-." DIGITS

struct output {
    char *data;
    size_t size;
};

static void put(struct output *out, const char *from, const char *to)
{
    size_t size = MIN((size_t)(to - from), HTTP_MAX_URL - out->size);
    memcpy(out->data + out->size, from, size);
    out->size += size;
}

static void put_mask(struct output *out)
{
    if (out->size < HTTP_MAX_URL)
        out->data[out->size++] = '*';
}

// Both give `end` if there is no such character.
static const char *find(const char *at, const char *end, const char *wanted)
{
    while (at < end && !strchr(wanted, *at))
        at++;
    return at;
}

static const char *skip(const char *at, const char *end, const char *skipped)
{
    while (at < end && strchr(skipped, *at))
        at++;
    return at;
}

// Where "://" ends, or the start without a scheme. libcurl takes one slash or three as well.
static const char *after_scheme(const char *start, const char *end)
{
    const char *colon = skip(start, end, SCHEME_CHARACTERS);
    return skip(end - colon >= 2 && colon[0] == ':' && colon[1] == '/' ? colon + 1 : start, end, "/");
}

static const char *after_credentials(const char *authority, const char *end)
{
    const char *path = find(authority, end, "/?#"), *at = memrchr(authority, '@', (size_t)(path - authority));
    const char *host = at ? at + 1 : authority;
    const char *colon = find(host < path && *host == '[' ? find(host, path, "]") : host, path, ":");
    // What is no port is the start of a password with a delimiter in it.
    if (colon < path && (colon + 1 == path || skip(colon + 1, path, DIGITS) < path))
        at = memrchr(authority, '@', (size_t)(end - authority));
    return at ? at + 1 : authority;
}

// A bare word may be a token, and so may one that only has base64's padding for a value.
static void put_parameter(struct output *out, const char *start, const char *end)
{
    const char *equals = find(start, end, "=");
    if (skip(equals, end, "=") < end)
        put(out, start, equals + 1);
    if (start < end)
        put_mask(out);
}

// The parameters of a path, such as ";jsessionid=...", count as a query.
static void put_without_values(struct output *out, const char *at, const char *end)
{
    for (bool in_query = false; at < end;) {
        const char *delimiter = in_query ? at : find(at, end, "?;");
        put(out, at, MIN(delimiter + 1, end));
        if (delimiter == end)
            break;
        in_query |= *delimiter == '?';
        at = find(delimiter + 1, end, in_query ? "&" : "/?;");
        put_parameter(out, delimiter + 1, at);
    }
}

size_t url_redact(char *data, struct bytes url, const struct http_config *config)
{
    if (!url.size)
        return 0;
    struct output out = { .size = 0 };
    out.data = data;
    const char *start = (const char *)url.data, *end = start + url.size;
    const char *authority = after_scheme(start, end), *host = after_credentials(authority, end);
    put(&out, start, config->keeps_credentials ? host : authority);
    (config->keeps_query ? put : put_without_values)(&out, host, find(host, end, "#"));
    return out.size;
}

bool url_may_be_http(struct bytes url)
{
    static const char *const schemes[] = { "http:", "https:", "ws:", "wss:" };
    const char *start = (const char *)url.data;
    if (!url.size || after_scheme(start, start + url.size) == start)
        return true;
    for (size_t i = 0; i < COUNT_OF(schemes); i++)
        if (url.size >= strlen(schemes[i]) && strncasecmp(start, schemes[i], strlen(schemes[i])) == 0)
            return true;
    return false;
}
