#include "plugins/sysevent/broadcast.h"

#include <errno.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <sys/socket.h>

enum {
    QUEUE_BYTES = 4 * 1024 * 1024
};

bool broadcast_open(struct broadcast *broadcast, int protocol, uint32_t group)
{
    AUTO_FD fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
    struct sockaddr_nl address = { .nl_family = AF_NETLINK, .nl_groups = group };
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0)
        return false;
    int size = QUEUE_BYTES;
    if (setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof size) < 0)
        setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, sizeof size);
    *broadcast = (struct broadcast){ .fd = take_fd(&fd) };
    return true;
}

void broadcast_deinit(struct broadcast *broadcast)
{
    close_fd(&broadcast->fd);
}

ssize_t broadcast_receive(const struct broadcast *broadcast, void *data, size_t size)
{
    if (broadcast->fd < 0)
        return -1;
    struct sockaddr_nl sender = { 0 };
    socklen_t sender_size = sizeof sender;
    ssize_t received = recvfrom(broadcast->fd, data, size, 0, (struct sockaddr *)&sender, &sender_size);
    if (received < 0)
        return errno == ENOBUFS ? 0 : -1;
    return sender.nl_pid ? 0 : received;
}

bool broadcast_count_loss(struct broadcast *broadcast, const struct sonde_host *host)
{
    uint32_t counts[SK_MEMINFO_VARS] = { 0 };
    socklen_t size = sizeof counts;
    if (broadcast->fd < 0 || getsockopt(broadcast->fd, SOL_SOCKET, SO_MEMINFO, counts, &size) < 0 ||
        counts[SK_MEMINFO_DROPS] == broadcast->dropped)
        return false;
    host->loss(host, counts[SK_MEMINFO_DROPS] - broadcast->dropped);
    broadcast->dropped = counts[SK_MEMINFO_DROPS];
    return true;
}
