// The hub's sockets. Anybody can connect; only a target or its descendant gets an answer, and only about itself.
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/procfs.h"
#include "common/text.h"
#include "plugins/agent/hub_internal.h"

enum {
    MAX_PROCESSES = 2048,
    MAX_ANCESTORS = 32,
};

#define CALLER_PATIENCE (5 * NS_PER_S)

static int listen_at(enum agent_source source, uint64_t address)
{
    struct sockaddr_un name;
    socklen_t name_size = agent_socket_address(source, address, &name);
    AUTO_FD fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&name, name_size) < 0 || listen(fd, SOMAXCONN) < 0)
        return -1;
    return take_fd(&fd);
}

struct sonde_error *hub_listen(struct agent_hub *hub, bool with_lobby)
{
    hub->listener_fd = listen_at(hub->options.source, hub->invitation.address);
    if (hub->listener_fd < 0)
        return sonde_error_errno("listen for agents");
    for (uint64_t lobby = 1; with_lobby && lobby <= AGENT_LOBBY_COUNT && hub->lobby_fd < 0; lobby++)
        hub->lobby_fd = listen_at(hub->options.source, lobby);
    if (with_lobby && hub->lobby_fd < 0)
        hub->host->note(hub->host, "%d sessions wait for programs already, so this one misses their first moments",
                        AGENT_LOBBY_COUNT);
    return NULL;
}

// A command that was forked meanwhile may hold a copy of the socket, so closing is not enough.
static void close_listener(int *fd)
{
    if (*fd >= 0)
        shutdown(*fd, SHUT_RDWR);
    close_fd(fd);
}

void hub_stop_listening(struct agent_hub *hub)
{
    close_listener(&hub->listener_fd);
    close_listener(&hub->lobby_fd);
    VEC_EACH(caller, &hub->callers)
        close(caller->fd);
    vec_deinit(&hub->callers);
}

static bool read_stat(int32_t pid, struct proc_stat *stat)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    return proc_stat_read(AT_FDCWD, path, stat);
}

static bool descends_from_target(struct agent_hub *hub, struct proc_stat stat)
{
    const struct sonde_target *const *targets;
    if (SONDE_HOST_HAS(hub->host, rescan) && hub->host->rescan)
        hub->host->rescan(hub->host);
    size_t count = hub->host->targets(hub->host, &targets);
    for (int generation = 0; generation < MAX_ANCESTORS; generation++) {
        for (size_t i = 0; i < count; i++)
            if (targets[i]->pid == stat.pid && targets[i]->start_time == proc_ticks_to_ns(stat.start_ticks))
                return true;
        if (stat.ppid <= 0 || !read_stat(stat.ppid, &stat))
            break;
    }
    return false;
}

// As for targets: every uid must be ours to profile, and so must the owner of its files, who is root if it is setuid.
static bool may_profile(const struct agent_hub *hub, int proc_fd, struct bytes status, uint32_t *effective_uid)
{
    struct stat file;
    struct bytes line;
    uint64_t uids[3];
    if (fstatat(proc_fd, "stat", &file, 0) < 0 || !hub->host->may_profile(hub->host, file.st_uid) ||
        !proc_value(status, "Uid", &line) || proc_next_numbers(&line, uids, 3) != 3)
        return false;
    for (size_t i = 0; i < COUNT_OF(uids); i++)
        if (!hub->host->may_profile(hub->host, (uint32_t)uids[i]))
            return false;
    *effective_uid = (uint32_t)uids[1];
    return true;
}

static bool is_permitted(const struct agent_hub *hub, const struct agent_process *process)
{
    uint32_t uid;
    return may_profile(hub, process->proc_fd, buf_bytes(&process->status), &uid) && uid == process->uid;
}

bool hub_has_lost_right(const struct agent_hub *hub, const struct agent_process *process)
{
    SCOPED(buf) status = { 0 };
    uint32_t uid;
    if (!proc_read(process->proc_fd, "status", &status) || may_profile(hub, process->proc_fd, buf_bytes(&status), &uid))
        return false;
    // The kernel gives root the files of an exiting process.
    struct proc_stat stat;
    return proc_stat_read(process->proc_fd, "stat", &stat) && !(stat.flags & PROC_FLAG_EXITING);
}

// NULL for a stranger.
static struct hub_process *identify(struct agent_hub *hub, const struct ucred *peer,
                                    const struct agent_request *request)
{
    AUTO(hub_process) joining = calloc(1, sizeof *joining);
    if (!joining)
        return NULL;
    char path[32];
    snprintf(path, sizeof path, "/proc/%d", peer->pid);
    struct agent_process *process = &joining->process;
    *process = (struct agent_process){ .pid = peer->pid,
                                       .uid = peer->uid,
                                       .proc_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC),
                                       .root_fd = -1,
                                       .is_late = request->is_late,
                                       .is_forked = request->is_forked };
    struct proc_stat stat;
    if (!proc_stat_read(process->proc_fd, "stat", &stat) || !proc_read(process->proc_fd, "status", &process->status) ||
        !is_permitted(hub, process) || (request->secret != hub->invitation.secret && !descends_from_target(hub, stat)))
        return NULL;
    process->start_time = proc_ticks_to_ns(stat.start_ticks);
    process->root_fd = openat(process->proc_fd, "root", O_PATH | O_DIRECTORY | O_CLOEXEC);
    joining->image = request->image;
    joining->shares_pid_namespace = request->pid == peer->pid;
    return TAKE(joining);
}

static struct sonde_error *admit(struct agent_hub *hub, const struct ucred *peer, const struct agent_request *request,
                                 struct hub_process **ret)
{
    struct hub_process *before = NULL;
    VEC_EACH(process, &hub->processes)
        if ((*process)->process.pid == peer->pid)
            before = *process;
    if (before && before->image == request->image && faccessat(before->process.proc_fd, "stat", F_OK, 0) == 0) {
        *ret = before;
        return NULL;
    }
    AUTO(hub_process) joining = identify(hub, peer, request);
    if (!joining)
        return NULL;
    if (before) {
        before->has_ended = true;
        TRY(hub_drain_processes(hub));
    }
    if (hub->processes.count == MAX_PROCESSES) {
        hub->host->note(hub->host, "process %d is left out: %d are being recorded", peer->pid, MAX_PROCESSES);
        return NULL;
    }
    if (!vec_push(&hub->processes, joining))
        return sonde_error_no_memory();
    *ret = TAKE(joining);
    hub->joined++;
    const struct agent_hub_calls *calls = hub->options.calls;
    return calls->begin_process ? calls->begin_process(hub->options.context, &(*ret)->process) : NULL;
}

// Gives the memfd, or -1. The thread then counts its events and asks again.
static int add_stream(struct agent_hub *hub, struct hub_process *process, const struct agent_request *request,
                      struct agent_reply *reply)
{
    AUTO_FREE struct hub_stream *added = calloc(1, sizeof *added);
    int fd = -1;
    if (added && vec_reserve(&process->process.streams, 1))
        fd = shared_ring_init(&added->ring, process->process.uid, hub->options.ring_size, buf_bytes(&hub->config));
    if (fd < 0) {
        if (!process->was_refused)
            hub->host->note(hub->host, "a thread of process %d is left out, for want of a ring: %s",
                            process->process.pid, strerror(errno));
        process->was_refused = process->process.has_loss = true;
        return -1;
    }
    added->stream.tid = request->tid == request->pid ? process->process.pid : request->tid;
    struct bytes name = { (const uint8_t *)request->thread_name,
                          strnlen(request->thread_name, sizeof request->thread_name) };
    proc_copy_text(added->stream.name, sizeof added->stream.name, name);
    reply->ring_size = added->ring.size;
    process->process.streams.items[process->process.streams.count++] = &TAKE(added)->stream;
    hub->rings_since_review++;
    hub->pause = MIN(hub->pause, NS_PER_MS);
    return fd;
}

// If this fails the program has gone, and its stream ends with it.
static void send_reply(int socket_fd, struct agent_reply *reply, int memory_fd)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = { 0 };
    struct iovec body = { reply, sizeof *reply };
    struct msghdr message = { .msg_iov = &body, .msg_iovlen = 1 };
    if (memory_fd >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
        *rights =
            (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS };
        memcpy(CMSG_DATA(rights), &memory_fd, sizeof memory_fd);
    }
    sendmsg(socket_fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static struct sonde_error *answer(struct agent_hub *hub, const struct hub_caller *caller,
                                  const struct agent_request *request)
{
    struct hub_process *process = NULL;
    if (request->version == AGENT_VERSION && request->source == hub->options.source)
        TRY(admit(hub, &caller->peer, request, &process));
    if (!process)
        return NULL;
    struct agent_reply reply = { .invitation = hub->invitation,
                                 .is_blocking = hub->options.is_blocking,
                                 .counts_cycles = hub->clock.counts_cycles,
                                 .config_size = (uint32_t)hub->config.size };
    AUTO_FD memory_fd = request->tid > 0 ? add_stream(hub, process, request, &reply) : -1;
    send_reply(caller->fd, &reply, memory_fd);
    return NULL;
}

static void accept_callers(struct agent_hub *hub, int listener_fd)
{
    for (int i = 0; listener_fd >= 0 && i < HUB_MAX_CALLERS && hub->callers.count < HUB_MAX_CALLERS; i++) {
        struct hub_caller caller = { .fd = accept4(listener_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK) };
        if (caller.fd < 0)
            return;
        caller.deadline = clock_boottime() + CALLER_PATIENCE;
        socklen_t size = sizeof caller.peer;
        if (getsockopt(caller.fd, SOL_SOCKET, SO_PEERCRED, &caller.peer, &size) < 0 ||
            !hub->host->may_profile(hub->host, caller.peer.uid) || !vec_push(&hub->callers, caller))
            close(caller.fd);
    }
}

struct sonde_error *hub_answer_callers(struct agent_hub *hub)
{
    accept_callers(hub, hub->listener_fd);
    accept_callers(hub, hub->lobby_fd);
    for (size_t i = 0; i < hub->callers.count;) {
        struct hub_caller caller = hub->callers.items[i];
        struct agent_request request;
        ssize_t size = recv(caller.fd, &request, sizeof request, MSG_TRUNC);
        // Silent callers cannot keep others out: when there is no room, the oldest goes.
        if (size < 0 && errno == EAGAIN && clock_boottime() < caller.deadline && hub->callers.count < HUB_MAX_CALLERS) {
            i++;
            continue;
        }
        vec_remove(&hub->callers, i);
        struct sonde_error *err = size == sizeof request ? answer(hub, &caller, &request) : NULL;
        close(caller.fd);
        TRY(err);
    }
    return NULL;
}
