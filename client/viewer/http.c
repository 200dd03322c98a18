#include "client/viewer/http.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/random.h>

#include "client/viewer/page.h"
#include "common/procfs.h"

enum {
    TOKEN_LENGTH = 32,
    HTTP_FORBIDDEN = 403,
    HTTP_SEE_OTHER = 303
};

struct http {
    struct evhttp *server;
    const struct http_route *routes;
    void *context;
    char token[TOKEN_LENGTH + 1], launch_token[TOKEN_LENGTH + 1];
    bool launched;
    char url[80], launch_url[80];
    struct buf policy;
};

const char *http_parameter(const struct http_exchange *exchange, const char *name)
{
    return evhttp_find_header(&exchange->query, name);
}

static void http_exchange_deinit(struct http_exchange *exchange)
{
    evhttp_clear_headers(&exchange->query);
    buf_deinit(&exchange->body);
    buf_deinit(&exchange->response);
}

static void free_sent(const void *data, size_t size, void *unused)
{
    free((void *)data);
}

// Takes the body's memory over.
static void reply(struct http *http, struct evhttp_request *request, int status, const char *type, struct buf *body)
{
    static const char *const always[][2] = {
        { "Cache-Control", "no-store" },         { "Cross-Origin-Resource-Policy", "same-origin" },
        { "Referrer-Policy", "same-origin" },    { "Cross-Origin-Opener-Policy", "same-origin" },
        { "X-Content-Type-Options", "nosniff" },
    };
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    for (size_t i = 0; i < COUNT_OF(always); i++)
        evhttp_add_header(headers, always[i][0], always[i][1]);
    evhttp_add_header(headers, "Content-Security-Policy", buf_string(&http->policy));
    evhttp_add_header(headers, "Content-Type", type);
    struct evbuffer *out = evhttp_request_get_output_buffer(request);
    if (body->size && evbuffer_add_reference(out, body->data, body->size, free_sent, NULL) == 0)
        *body = (struct buf){ 0 };
    evhttp_send_reply(request, status, NULL, NULL);
}

static void refuse(struct http *http, struct evhttp_request *request, int status, const char *reason)
{
    SCOPED(buf) body = { 0 };
    buf_append_string(&body, reason);
    reply(http, request, status, "text/plain; charset=utf-8", &body);
}

// Any port will do, so that ssh can forward it. A name that somebody else's DNS points here will not.
static bool is_loopback(const char *host)
{
    static const char *const names[] = { "127.0.0.1", "localhost", "[::1]" };
    for (size_t i = 0; host && i < COUNT_OF(names); i++) {
        const char *port = strncmp(host, names[i], strlen(names[i])) == 0 ? host + strlen(names[i]) : "?";
        if (!*port || (*port == ':' && !port[1 + strspn(port + 1, "0123456789")]))
            return true;
    }
    return false;
}

static bool is_from_our_page(struct evhttp_request *request)
{
    const struct evkeyvalq *headers = evhttp_request_get_input_headers(request);
    const char *host = evhttp_find_header(headers, "Host"), *origin = evhttp_find_header(headers, "Origin");
    return is_loopback(host) && (!origin || (strncmp(origin, "http://", strlen("http://")) == 0 &&
                                             !strcmp(origin + strlen("http://"), host)));
}

// What follows "/TOKEN/", or NULL. It takes as long for a guess that is nearly right.
static const char *behind_token(const char *path, const char *token)
{
    if (!path || strlen(path) < TOKEN_LENGTH + 2 || path[0] != '/' || path[TOKEN_LENGTH + 1] != '/')
        return NULL;
    volatile int difference = 0;
    for (size_t i = 0; i < TOKEN_LENGTH; i++)
        difference |= path[1 + i] ^ token[i];
    return difference ? NULL : path + TOKEN_LENGTH + 2;
}

static void follow(struct http *http, struct evhttp_request *request, const struct http_route *route)
{
    SCOPED(http_exchange) exchange = { 0 };
    const char *query = evhttp_uri_get_query(evhttp_request_get_evhttp_uri(request));
    evhttp_parse_query_str(query ? query : "", &exchange.query);
    struct evbuffer *in = evhttp_request_get_input_buffer(request);
    buf_append(&exchange.body, evbuffer_pullup(in, -1), evbuffer_get_length(in));
    AUTO(sonde_error) err = route->answer(http->context, &exchange);
    if (err || exchange.response.failed)
        refuse(http, request, HTTP_BADREQUEST, err ? err->message : "out of memory");
    else
        reply(http, request, HTTP_OK, route->content_type, &exchange.response);
}

// Other users can read the launch link in the browser's command line. The kernel lists who owns the other end.
static bool is_from_our_user(struct evhttp_request *request)
{
    const struct sockaddr_in *peer = (const void *)evhttp_connection_get_addr(evhttp_request_get_connection(request));
    struct sockaddr_in own;
    int fd = bufferevent_getfd(evhttp_connection_get_bufferevent(evhttp_request_get_connection(request)));
    SCOPED(buf) sockets = { 0 };
    if (!peer || getsockname(fd, (struct sockaddr *)&own, &(socklen_t){ sizeof own }) != 0 ||
        !proc_read(AT_FDCWD, "/proc/net/tcp", &sockets))
        return false;
    char ends[48];
    snprintf(ends, sizeof ends, ": %08X:%04X %08X:%04X 01 ", peer->sin_addr.s_addr, ntohs(peer->sin_port),
             own.sin_addr.s_addr, ntohs(own.sin_port));
    const char *line = strstr(buf_string(&sockets), ends);
    char uid[12];
    return line && sscanf(line + strlen(ends), "%*s %*s %*s %11s", uid) == 1 && strtoul(uid, NULL, 10) == geteuid();
}

static void on_request(struct evhttp_request *request, void *argument)
{
    struct http *http = argument;
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    const char *rest = behind_token(path, http->token);
    if (!is_from_our_page(request)) {
        refuse(http, request, HTTP_FORBIDDEN, "This server answers only its own page, on loopback.");
        return;
    }
    if (!http->launched && behind_token(path, http->launch_token) && is_from_our_user(request)) {
        http->launched = true;
        evhttp_add_header(evhttp_request_get_output_headers(request), "Location", http->url);
        refuse(http, request, HTTP_SEE_OTHER, "");
        return;
    }
    const struct http_route *route = http->routes;
    while (rest && route->path && strcmp(route->path, rest) != 0)
        route++;
    if (!rest)
        refuse(http, request, HTTP_FORBIDDEN, "Open the address that 'sonde view' has printed.");
    else if (!route->path)
        refuse(http, request, HTTP_NOTFOUND, "There is no such thing.");
    else if (route->post != (evhttp_request_get_command(request) == EVHTTP_REQ_POST))
        refuse(http, request, HTTP_BADMETHOD, route->post ? "Use POST." : "Use GET.");
    else
        follow(http, request, route);
}

static struct sonde_error *make_token(char token[TOKEN_LENGTH + 1])
{
    uint8_t random[TOKEN_LENGTH / 2];
    if (getrandom(random, sizeof random, 0) != sizeof random)
        return sonde_error_errno("get random bytes");
    for (size_t i = 0; i < sizeof random; i++)
        snprintf(token + 2 * i, 3, "%02x", random[i]);
    return NULL;
}

struct sonde_error *http_create(struct event_base *base, uint16_t port, const struct http_route *routes, void *context,
                                struct http **ret)
{
    AUTO(http) http = calloc(1, sizeof *http);
    if (!http || !(http->server = evhttp_new(base)))
        return sonde_error_no_memory();
    http->routes = routes;
    http->context = context;
    TRY(make_token(http->token));
    TRY(make_token(http->launch_token));
    page_put_policy(&http->policy, true);
    buf_append_string(&http->policy, "; frame-ancestors 'none'");
    if (http->policy.failed)
        return sonde_error_no_memory();
    evhttp_set_allowed_methods(http->server, EVHTTP_REQ_GET | EVHTTP_REQ_POST);
    evhttp_set_max_headers_size(http->server, 64 * KIB);
    evhttp_set_max_body_size(http->server, MIB);
    evhttp_set_timeout(http->server, 60);
    evhttp_set_gencb(http->server, on_request, http);

    struct evhttp_bound_socket *bound = evhttp_bind_socket_with_handle(http->server, "127.0.0.1", port);
    struct sockaddr_in address = { 0 };
    if (!bound ||
        getsockname(evhttp_bound_socket_get_fd(bound), (struct sockaddr *)&address, &(socklen_t){ sizeof address }) < 0)
        return sonde_error_hint(sonde_error_errno("listen on 127.0.0.1:%u", port), "choose another --port");
    // Or the last piece of each answer would wait for an acknowledgement. Connections inherit it.
    setsockopt(evhttp_bound_socket_get_fd(bound), IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    port = ntohs(address.sin_port);
    snprintf(http->url, sizeof http->url, "http://127.0.0.1:%u/%s/", port, http->token);
    snprintf(http->launch_url, sizeof http->launch_url, "http://127.0.0.1:%u/%s/", port, http->launch_token);
    *ret = TAKE(http);
    return NULL;
}

void http_destroy(struct http *http)
{
    if (!http)
        return;
    if (http->server)
        evhttp_free(http->server);
    buf_deinit(&http->policy);
    free(http);
}

const char *http_url(const struct http *http)
{
    return http->url;
}

const char *http_launch_url(const struct http *http)
{
    return http->launch_url;
}
