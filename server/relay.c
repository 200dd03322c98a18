#include "server/relay.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>

#include "common/file.h"
#include "common/thread.h"
#include "proto/address.h"

static int connect_to(const char *dir, const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s%s", dir, *dir ? "/" : "", name);
    struct socket_address address;
    AUTO(sonde_error) err = socket_address_from_path(path, &address);
    AUTO_FD fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return !err && connect(fd, &address.any, address.size) == 0 ? take_fd(&fd) : -1;
}

int relay_connect(const struct settings *settings)
{
    if (settings->socket)
        return connect_to("", settings->socket);
    AUTO_FREE char *own = NULL;
    sonde_error_destroy(user_runtime_dir(false, &own));
    int fd = own ? connect_to(own, STARTED_SOCKET_NAME) : -1;
    if (own && fd < 0)
        fd = connect_to(own, SOCKET_NAME);
    return fd < 0 ? connect_to(SYSTEM_SOCKET_DIR, SOCKET_NAME) : fd;
}

static void copy_all(int from, int to)
{
    char data[64 * KIB];
    for (ssize_t size; (size = read(from, data, sizeof data)) != 0;) {
        if (size < 0 && errno == EAGAIN)
            poll(&(struct pollfd){ .fd = from, .events = POLLIN }, 1, -1);
        else if (size < 0 ? errno != EINTR : !file_write_all(to, data, (size_t)size))
            return;
    }
}

static void *pass_requests(void *argument)
{
    int server_fd = (int)(intptr_t)argument;
    copy_all(STDIN_FILENO, server_fd);
    shutdown(server_fd, SHUT_WR);
    return NULL;
}

// A thread for each direction, so that neither can hold up the other.
struct sonde_error *relay_run(int server_fd)
{
    signal(SIGPIPE, SIG_IGN);
    pthread_t thread;
    TRY(thread_start("relay", pass_requests, (void *)(intptr_t)server_fd, &thread));
    pthread_detach(thread);
    copy_all(server_fd, STDOUT_FILENO);
    return NULL;
}
