#include "plugins/network/traffic.h"

#include <errno.h>
#include <sys/stat.h>

#define SOCKET_LINK "socket:["

struct inodes {
    struct map set;
    bool failed;
};

static void inodes_deinit(struct inodes *inodes)
{
    map_deinit(&inodes->set);
}

static void collect_inode(void *context, int32_t fd, const char *link)
{
    struct inodes *inodes = context;
    if (strncmp(link, SOCKET_LINK, strlen(SOCKET_LINK)) == 0)
        inodes->failed |= !map_slot(&inodes->set, strtoull(link + strlen(SOCKET_LINK), NULL, 10));
}

void traffic_forget(struct process *process)
{
    tcp_sockets_deinit(&((struct traffic *)process)->open);
}

void socket_view_deinit(struct socket_view *view)
{
    tcp_sockets_deinit(&view->sockets);
}

static struct sonde_error *look_at_namespace(struct socket_view *view, const struct poller *poller,
                                             const struct process *process)
{
    AUTO_FD fd = process_open(poller, process, "ns/net");
    struct stat own, theirs = { 0 };
    // Without these files, the kernel has only one namespace.
    if (fd < 0 || fstat(fd, &theirs) < 0 || stat("/proc/self/ns/net", &own) < 0 || own.st_ino == theirs.st_ino)
        close_fd(&fd);
    if (view->is_read && view->namespace == theirs.st_ino)
        return NULL;
    view->is_read = false;
    TRY(tcp_sockets_read(&view->sockets, fd));
    view->is_read = true;
    view->namespace = theirs.st_ino;
    return NULL;
}

static struct sonde_error *add_changes(struct traffic *traffic, const struct map *inodes,
                                       const struct tcp_sockets *sockets)
{
    SCOPED(tcp_sockets) open = { 0 };
    struct tcp_bytes total = traffic->total;
    MAP_EACH(inode, inodes) {
        const struct tcp_bytes *known = tcp_sockets_find(&traffic->open, inode->key);
        const struct tcp_bytes *listed = tcp_sockets_find(sockets, inode->key);
        if (!known && !listed)
            continue;
        // A dump may miss a socket. It stays known, or its bytes would be counted again when it is next listed.
        struct tcp_bytes before = known ? *known : (struct tcp_bytes){ 0 }, now = before;
        if (listed)
            now = (struct tcp_bytes){ MAX(before.sent, listed->sent), MAX(before.received, listed->received) };
        total.sent += now.sent - before.sent;
        total.received += now.received - before.received;
        if (!tcp_sockets_add(&open, inode->key, now))
            return sonde_error_no_memory();
    }
    tcp_sockets_deinit(&traffic->open);
    traffic->open = open;
    open = (struct tcp_sockets){ 0 };
    traffic->total = total;
    traffic->is_known = true;
    return NULL;
}

struct sonde_error *traffic_update(struct traffic *traffic, const struct poller *poller, struct socket_view *view)
{
    const struct process *process = &traffic->process;
    if (process_is_held(process) || process_has_exited(process)) {
        traffic->is_known |= process_is_held(process);
        return NULL;
    }
    SCOPED(inodes) inodes = { 0 };
    if (!process_each_fd(poller, process, collect_inode, &inodes)) {
        // A process that is exiting refuses in several ways.
        return traffic->is_known || errno == ENOENT || errno == ESRCH ? NULL
                                                                      : sonde_error_errno("list its descriptors");
    }
    if (inodes.failed)
        return sonde_error_no_memory();
    if (inodes.set.count)
        TRY(look_at_namespace(view, poller, process));
    return add_changes(traffic, &inodes.set, &view->sockets);
}
