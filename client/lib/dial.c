#include "client/lib/dial.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

#include "common/loop.h"
#include "common/thread.h"

enum {
    MAX_ADDRESSES = 8
};

#define CONNECT_TIMEOUT (5 * NS_PER_S)

struct lookup_result {
    int status; // getaddrinfo's.
    size_t count;
    struct socket_address addresses[MAX_ADDRESSES];
};

struct dial {
    const struct device *device;
    dial_callback *done;
    void *context;
    struct event *event;
    int fd; // The lookup's, and then the socket that is connecting.
    struct lookup_result found;
    size_t tried;
    struct sonde_error *error; // Of the last try.
};

// The thread owns this, so that a dial can be destroyed while the resolver still hangs.
struct lookup {
    struct host_port where;
    int fd;
};

static void *look_up(void *argument)
{
    AUTO_FREE struct lookup *lookup = argument;
    char port[8];
    snprintf(port, sizeof port, "%u", lookup->where.port);
    struct addrinfo *list = NULL;
    struct lookup_result result = { 0 };
    result.status = getaddrinfo(lookup->where.host, port, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &list);
    for (const struct addrinfo *entry = list; entry && result.count < MAX_ADDRESSES; entry = entry->ai_next) {
        struct socket_address *address = &result.addresses[result.count++];
        address->size = entry->ai_addrlen;
        memcpy(&address->storage, entry->ai_addr, entry->ai_addrlen);
    }
    if (list)
        freeaddrinfo(list);
    send(lookup->fd, &result, sizeof result, MSG_NOSIGNAL);
    close(lookup->fd);
    return NULL;
}

static void wait_for(struct dial *dial, short what, event_callback_fn callback, uint64_t timeout)
{
    event_assign(dial->event, event_get_base(dial->event), dial->fd, what, callback, dial);
    struct timeval limit = timeval_from_ns(timeout);
    event_add(dial->event, timeout == UINT64_MAX ? NULL : &limit);
}

static void note_failure(struct dial *dial)
{
    bool local = dial->device->transport == SONDE_UNIX;
    int cause = errno;
    const char *fix =
        cause == ECONNREFUSED || cause == ENOENT
            ? (local ? "is sonded running, with that --socket?" : "is sonded running there, with --listen?")
            : (local ? "check the socket's folder" : "check the address, and any firewall on the way");
    struct address_text address = socket_address_text(&dial->found.addresses[dial->tried - 1]);
    sonde_error_destroy(dial->error);
    dial->error = sonde_error_create(SONDE_UNAVAILABLE, "connect to %s: %s; %s", address.text, strerror(cause), fix);
}

static void on_connected(evutil_socket_t fd, short what, void *argument);

static void try_next(evutil_socket_t fd, short what, void *argument)
{
    struct dial *dial = argument;
    while (dial->tried < dial->found.count) {
        const struct socket_address *address = &dial->found.addresses[dial->tried++];
        close_fd(&dial->fd);
        dial->fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (dial->fd >= 0 && (connect(dial->fd, &address->any, address->size) == 0 || errno == EINPROGRESS)) {
            wait_for(dial, EV_WRITE, on_connected, CONNECT_TIMEOUT);
            return;
        }
        note_failure(dial);
    }
    dial->done(dial->context, -1, TAKE(dial->error));
}

static void on_connected(evutil_socket_t fd, short what, void *argument)
{
    struct dial *dial = argument;
    int cause = ETIMEDOUT;
    if (what & EV_WRITE)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){ sizeof cause });
    if (cause) {
        errno = cause;
        note_failure(dial);
        try_next(-1, 0, dial);
        return;
    }
    if (dial->device->transport == SONDE_TCP)
        socket_tune_tcp(fd);
    dial->done(dial->context, take_fd(&dial->fd), NULL);
}

static void on_looked_up(evutil_socket_t fd, short what, void *argument)
{
    struct dial *dial = argument;
    if (recv(fd, &dial->found, sizeof dial->found, 0) != sizeof dial->found)
        dial->found = (struct lookup_result){ .status = EAI_FAIL };
    if (!dial->found.count)
        dial->error = sonde_error_create(SONDE_UNAVAILABLE, "look up the name %s: %s; NAME@ADDRESS needs no lookup",
                                         dial->device->where.host, gai_strerror(dial->found.status));
    try_next(-1, 0, dial);
}

static struct sonde_error *begin_lookup(struct dial *dial)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return sonde_error_errno("create a socket pair");
    dial->fd = ends[0];
    AUTO_FD theirs = ends[1];
    AUTO_FREE struct lookup *lookup = malloc(sizeof *lookup);
    if (!lookup)
        return sonde_error_no_memory();
    *lookup = (struct lookup){ dial->device->where, theirs };
    pthread_t thread;
    TRY(thread_start("name lookup", look_up, lookup, &thread));
    pthread_detach(thread);
    lookup = NULL;
    theirs = -1;
    wait_for(dial, EV_READ, on_looked_up, UINT64_MAX);
    return NULL;
}

struct sonde_error *dial_create(struct event_base *base, const struct device *device, dial_callback *done,
                                void *context, struct dial **ret)
{
    AUTO(dial) dial = malloc(sizeof *dial);
    if (!dial)
        return sonde_error_no_memory();
    *dial = (struct dial){ .device = device, .done = done, .context = context, .fd = -1 };
    if (!(dial->event = event_new(base, -1, 0, try_next, dial)))
        return sonde_error_no_memory();
    if (device->transport == SONDE_UNIX)
        TRY(socket_address_from_path(device->path, &dial->found.addresses[0]));
    if (device->transport == SONDE_UNIX || socket_address_from_numeric(&device->where, &dial->found.addresses[0])) {
        dial->found.count = 1;
        event_active(dial->event, 0, 0);
    } else {
        TRY(begin_lookup(dial));
    }
    *ret = TAKE(dial);
    return NULL;
}

void dial_destroy(struct dial *dial)
{
    if (!dial)
        return;
    event_destroy(dial->event);
    close_fd(&dial->fd);
    sonde_error_destroy(dial->error);
    free(dial);
}

bool dial_has_address(const struct dial *dial)
{
    return dial->found.count > 0;
}
