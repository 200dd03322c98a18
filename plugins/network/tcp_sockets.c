#include "plugins/network/tcp_sockets.h"

#include <errno.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sched.h>

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>

// The kernel's TCP states. The C library's header for them cannot be included beside the kernel's struct tcp_info.
enum {
    STATE_TIME_WAIT = 6,
    STATE_CLOSE_WAIT = 8,
    STATE_LAST_ACK = 9,
    STATE_LISTEN = 10,
    STATE_CLOSING = 11,
    STATE_NEW_SYN_RECV = 12,
    STATE_BOUND_INACTIVE = 13,
};

#define STATES_WITHOUT_BYTES                                                                                           \
    (1u << STATE_TIME_WAIT | 1u << STATE_LISTEN | 1u << STATE_NEW_SYN_RECV | 1u << STATE_BOUND_INACTIVE)
#define STATES_AFTER_FIN (1u << STATE_CLOSE_WAIT | 1u << STATE_LAST_ACK | 1u << STATE_CLOSING)

// The kernel never puts more than this into one datagram of a dump.
#define DATAGRAM_SIZE (32 * KIB)

bool tcp_sockets_add(struct tcp_sockets *sockets, uint64_t inode, struct tcp_bytes bytes)
{
    return vec_push(&sockets->counts, bytes) && map_put(&sockets->by_inode, inode, sockets->counts.count - 1);
}

const struct tcp_bytes *tcp_sockets_find(const struct tcp_sockets *sockets, uint64_t inode)
{
    const uint64_t *index = map_find(&sockets->by_inode, inode);
    return index ? &sockets->counts.items[*index] : NULL;
}

void tcp_sockets_deinit(struct tcp_sockets *sockets)
{
    vec_deinit(&sockets->counts);
    map_deinit(&sockets->by_inode);
}

struct opening {
    int namespace_fd;
    int fd, errno_value;
};

static void *open_socket(void *argument)
{
    struct opening *opening = argument;
    if (opening->namespace_fd < 0 || setns(opening->namespace_fd, CLONE_NEWNET) == 0)
        opening->fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    opening->errno_value = errno;
    return NULL;
}

// A socket stays in the namespace where it was made. A thread of its own goes there, so that none of ours has to
// find the way back.
static int open_diag(int namespace_fd)
{
    struct opening opening = { .namespace_fd = namespace_fd, .fd = -1 };
    pthread_t thread;
    if (namespace_fd < 0) {
        open_socket(&opening);
    } else {
        errno = pthread_create(&thread, NULL, open_socket, &opening);
        if (errno)
            return -1;
        pthread_join(thread, NULL);
    }
    errno = opening.errno_value;
    return opening.fd;
}

static struct tcp_bytes payload_of(const void *data, size_t size)
{
    struct tcp_info info = { 0 };
    memcpy(&info, data, MIN(size, sizeof info));
    struct tcp_bytes bytes = { .sent = info.tcpi_bytes_acked, .received = info.tcpi_bytes_received };
    // Since Linux 4.19. The acknowledged bytes lag, and include SYN and FIN.
    if (size >= offsetof(struct tcp_info, tcpi_bytes_retrans) + sizeof info.tcpi_bytes_retrans)
        bytes.sent = info.tcpi_bytes_sent - MIN(info.tcpi_bytes_sent, info.tcpi_bytes_retrans);
    if (bytes.received && info.tcpi_state < 32 && STATES_AFTER_FIN >> info.tcpi_state & 1)
        bytes.received--;
    return bytes;
}

static bool add_socket(struct tcp_sockets *sockets, const struct nlmsghdr *header)
{
    const struct inet_diag_msg *message = NLMSG_DATA(header);
    const uint8_t *start = (const uint8_t *)header;
    for (size_t offset = NLMSG_SPACE(sizeof *message); offset + NLA_HDRLEN <= header->nlmsg_len;) {
        const struct nlattr *attribute = (const struct nlattr *)(start + offset);
        if (attribute->nla_len < NLA_HDRLEN || attribute->nla_len > header->nlmsg_len - offset)
            break;
        if (attribute->nla_type == INET_DIAG_INFO && message->idiag_inode)
            return tcp_sockets_add(sockets, message->idiag_inode,
                                   payload_of(start + offset + NLA_HDRLEN, attribute->nla_len - NLA_HDRLEN));
        offset += NLA_ALIGN(attribute->nla_len);
    }
    return true;
}

// Gives 0, or an errno value.
static int dump_family(struct tcp_sockets *sockets, int fd, uint8_t family, void *datagram)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        .header = { .nlmsg_len = sizeof request,
                    .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                    .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP },
        .body = { .sdiag_family = family,
                  .sdiag_protocol = IPPROTO_TCP,
                  .idiag_ext = 1 << (INET_DIAG_INFO - 1),
                  .idiag_states = ~STATES_WITHOUT_BYTES },
    };
    if (TEMP_FAILURE_RETRY(send(fd, &request, sizeof request, 0)) < 0)
        return errno;
    for (;;) {
        ssize_t left = TEMP_FAILURE_RETRY(recv(fd, datagram, DATAGRAM_SIZE, 0));
        if (left <= 0)
            return left < 0 ? errno : EPROTO;
        for (struct nlmsghdr *header = datagram; left > 0 && NLMSG_OK(header, (size_t)left);
             header = NLMSG_NEXT(header, left)) {
            // Both start with a negated errno value, or 0.
            if (header->nlmsg_type == NLMSG_DONE || header->nlmsg_type == NLMSG_ERROR)
                return header->nlmsg_len >= NLMSG_LENGTH(sizeof(int)) ? -*(int *)NLMSG_DATA(header) : 0;
            if (!add_socket(sockets, header))
                return ENOMEM;
        }
    }
}

static struct sonde_error *refusal(int errno_value)
{
    errno = errno_value;
    return sonde_error_hint(sonde_error_errno("ask sock_diag"),
                            "it needs a kernel with CONFIG_INET_TCP_DIAG, and the right to open netlink sockets");
}

struct sonde_error *tcp_sockets_ask(struct tcp_sockets *sockets, int diag_fd)
{
    AUTO_FREE void *datagram = malloc(DATAGRAM_SIZE);
    if (!datagram)
        return sonde_error_no_memory();
    int failure = dump_family(sockets, diag_fd, AF_INET, datagram);
    if (failure)
        return refusal(failure);
    failure = dump_family(sockets, diag_fd, AF_INET6, datagram);
    return !failure || failure == ENOENT ? NULL : refusal(failure); // ENOENT is a kernel without IPv6.
}

struct sonde_error *tcp_sockets_read(struct tcp_sockets *sockets, int namespace_fd)
{
    sockets->counts.count = 0;
    map_clear(&sockets->by_inode);
    AUTO_FD fd = open_diag(namespace_fd);
    if (fd < 0 && namespace_fd >= 0 && errno == EPERM)
        return sonde_error_hint(sonde_error_errno("enter its network namespace"), "run sonded as root");
    return fd < 0 ? refusal(errno) : tcp_sockets_ask(sockets, fd);
}
