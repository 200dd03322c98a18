#include "server/net/listener.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/log.h"
#include "common/loop.h"

#define REST_TIME (200 * NS_PER_MS)

struct listener {
    int fd;
    struct address_text name;
    char *path; // To remove.
    struct event *readable, *rested;
    listener_callback *accepted;
    void *context;
    bool starved;
};

static void on_readable(evutil_socket_t fd, short what, void *argument)
{
    struct listener *listener = argument;
    struct socket_address peer = { .size = sizeof peer.storage };
    int client = accept4(fd, &peer.any, &peer.size, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (client >= 0) {
        listener->starved = false;
        listener->accepted(listener->context, client, &peer);
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
        // The client stays in the queue, so trying again at once would spin.
        if (!listener->starved)
            log_and_drop(sonde_error_errno("clients of %s have to wait", listener->name.text));
        listener->starved = true;
        event_del(listener->readable);
        timer_set(listener->rested, REST_TIME);
    }
}

static void on_rested(evutil_socket_t fd, short what, void *argument)
{
    struct listener *listener = argument;
    event_add(listener->readable, NULL);
}

static struct sonde_error *create(struct event_base *base, struct socket_address address, bool both_families,
                                  listener_callback *accepted, void *context, struct listener **ret)
{
    AUTO(listener) listener = malloc(sizeof *listener);
    if (!listener)
        return sonde_error_no_memory();
    *listener = (struct listener){ .name = socket_address_text(&address), .accepted = accepted, .context = context };
    listener->fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener->fd < 0)
        return sonde_error_errno("listen on %s", listener->name.text);
    setsockopt(listener->fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
    if (address.any.sa_family == AF_INET6)
        setsockopt(listener->fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ !both_families }, sizeof(int));
    // A Unix socket takes its mode from the umask. No other thread creates files yet.
    mode_t mask = umask(0111);
    int bound = bind(listener->fd, &address.any, address.size);
    umask(mask);
    if (bound < 0 || listen(listener->fd, SOMAXCONN) < 0 || getsockname(listener->fd, &address.any, &address.size) < 0)
        return sonde_error_errno("listen on %s", listener->name.text);
    listener->name = socket_address_text(&address);
    listener->readable = event_new(base, listener->fd, EV_READ | EV_PERSIST, on_readable, listener);
    listener->rested = evtimer_new(base, on_rested, listener);
    if (!listener->readable || !listener->rested || event_add(listener->readable, NULL) < 0)
        return sonde_error_no_memory();
    *ret = TAKE(listener);
    return NULL;
}

static bool has_ipv6(void)
{
    AUTO_FD fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return fd >= 0;
}

struct sonde_error *listener_create_tcp(struct event_base *base, const char *where, listener_callback *accepted,
                                        void *context, struct listener **ret)
{
    struct host_port parsed;
    TRY(host_port_parse(where, DEFAULT_PORT, &parsed));
    bool everywhere = !*parsed.host || strcmp(parsed.host, "*") == 0;
    if (everywhere || strcmp(parsed.host, "localhost") == 0)
        snprintf(parsed.host, sizeof parsed.host, "%s", !everywhere ? "127.0.0.1" : has_ipv6() ? "::" : "0.0.0.0");
    struct socket_address address;
    if (!socket_address_from_numeric(&parsed, &address))
        return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                  "--listen %s: give an IP address and a port, or :PORT for every address", where);
    return create(base, address, everywhere, accepted, context, ret);
}

static struct sonde_error *remove_stale_socket(const char *path, const struct socket_address *address)
{
    struct stat status;
    if (lstat(path, &status) < 0)
        return NULL;
    if (!S_ISSOCK(status.st_mode))
        return sonde_error_create(SONDE_ALREADY_EXISTS, "%s exists and is not a socket; choose another --socket", path);
    AUTO_FD probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (connect(probe, &address->any, address->size) == 0 || errno != ECONNREFUSED)
        return sonde_error_create(SONDE_ALREADY_EXISTS, "another server listens on %s; choose another --socket", path);
    return unlink(path) < 0 ? sonde_error_errno("remove the stale socket %s", path) : NULL;
}

struct sonde_error *listener_create_unix(struct event_base *base, const char *path, listener_callback *accepted,
                                         void *context, struct listener **ret)
{
    struct socket_address address;
    TRY(socket_address_from_path(path, &address));
    TRY(remove_stale_socket(path, &address));
    AUTO_FREE char *copy = strdup(path);
    if (!copy)
        return sonde_error_no_memory();
    TRY(create(base, address, false, accepted, context, ret));
    (*ret)->path = TAKE(copy);
    return NULL;
}

void listener_destroy(struct listener *listener)
{
    if (!listener)
        return;
    event_destroy(listener->readable);
    event_destroy(listener->rested);
    if (listener->path)
        unlink(listener->path);
    close_fd(&listener->fd);
    free(listener->path);
    free(listener);
}

const char *listener_name(const struct listener *listener)
{
    return listener->name.text;
}
