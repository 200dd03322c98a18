// Talking to a hub. A connection lasts for one request, so there is no socket that the program could close or reuse.
#include <poll.h>
#include <string.h>

#include "plugins/agent/runtime/internal.h"

enum {
    PATIENCE_SECONDS = 2
};

static void close_link(const long *fd)
{
    if (*fd >= 0)
        syscall(SYS_close, *fd);
}

#define AUTO_LINK __attribute__((cleanup(close_link))) const long

// Never waits, since anybody may be listening at an abstract address.
static enum link_result dial(long fd, enum agent_source source, uint64_t address)
{
    struct sockaddr_un name;
    socklen_t name_size = agent_socket_address(source, address, &name);
    if (fd < 0)
        return LINK_FAILED;
    if (syscall(SYS_connect, fd, &name, name_size) < 0)
        return errno == ECONNREFUSED ? LINK_REFUSED : LINK_FAILED;
    struct ucred peer;
    socklen_t peer_size = sizeof peer;
    if (syscall(SYS_getsockopt, fd, SOL_SOCKET, SO_PEERCRED, &peer, &peer_size) < 0)
        return LINK_FAILED;
    return peer.uid == 0 || peer.uid == geteuid() ? LINK_ANSWERED : LINK_REFUSED;
}

static long open_socket(void)
{
    return syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

static bool wait_for_reply(long fd)
{
    struct pollfd readable = { .fd = (int)fd, .events = POLLIN };
    long left[2] = { PATIENCE_SECONDS, 0 }, result; // The kernel's own timespec, which it counts down.
    do
        result = syscall(SYS_ppoll, &readable, 1, left, NULL, 0);
    while (result < 0 && errno == EINTR);
    return result > 0;
}

enum link_result link_ask(uint64_t address, const struct agent_request *request, struct agent_reply *reply,
                          int *memory_fd)
{
    *memory_fd = -1;
    AUTO_LINK fd = open_socket();
    enum link_result result = dial(fd, request->source, address);
    if (result != LINK_ANSWERED)
        return result;
    if (syscall(SYS_sendto, fd, request, sizeof *request, MSG_NOSIGNAL, NULL, 0) < 0)
        return errno == EPIPE || errno == ECONNRESET ? LINK_REFUSED : LINK_FAILED;
    if (!wait_for_reply(fd))
        return LINK_FAILED;

    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = { 0 };
    struct iovec body = { reply, sizeof *reply };
    struct msghdr message = {
        .msg_iov = &body, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control
    };
    if (syscall(SYS_recvmsg, fd, &message, MSG_CMSG_CLOEXEC) != sizeof *reply)
        return LINK_REFUSED;
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    if (rights && rights->cmsg_type == SCM_RIGHTS)
        memcpy(memory_fd, CMSG_DATA(rights), sizeof *memory_fd);
    return LINK_ANSWERED;
}

bool link_ring_bell(enum agent_source source, uint64_t address)
{
    AUTO_LINK fd = open_socket();
    return dial(fd, source, address) != LINK_REFUSED;
}
