#include "plugins/sysevent/connector.h"

#include <linux/cn_proc.h>
#include <linux/connector.h>
#include <linux/netlink.h>
#include <stdio.h>
#include <sys/socket.h>

#include "plugins/support/time_namespace.h"

enum {
    BODY_OFFSET = NLMSG_HDRLEN + sizeof(struct cn_msg),
    MOST_BEFORE_ANSWER = 10000,
};

static bool send_request(const struct connector *connector, enum proc_cn_mcast_op request)
{
    uint8_t message[BODY_OFFSET + sizeof request];
    struct nlmsghdr head = { .nlmsg_len = sizeof message, .nlmsg_type = NLMSG_DONE };
    struct cn_msg envelope = { .id = { CN_IDX_PROC, CN_VAL_PROC }, .len = sizeof request };
    memcpy(message, &head, sizeof head);
    memcpy(message + NLMSG_HDRLEN, &envelope, sizeof envelope);
    memcpy(message + BODY_OFFSET, &request, sizeof request);
    return send(connector->socket.fd, message, sizeof message, 0) >= 0;
}

// As broadcast_receive(). The event is not aligned in its message.
static ssize_t receive(const struct connector *connector, struct proc_event *event)
{
    uint8_t message[BODY_OFFSET + sizeof *event] = { 0 };
    ssize_t size = broadcast_receive(&connector->socket, message, sizeof message);
    memcpy(event, message + BODY_OFFSET, sizeof *event);
    return size;
}

// The kernel answers at once, or from another pid or user namespace never.
static bool is_answered(const struct connector *connector)
{
    struct proc_event event;
    ssize_t size;
    for (int i = 0; i < MOST_BEFORE_ANSWER && (size = receive(connector, &event)) >= 0; i++)
        if (size && event.what == PROC_EVENT_NONE)
            return !event.event_data.ack.err;
    return false;
}

struct sonde_error *connector_open(struct connector *connector, const struct sonde_host *host)
{
    if (*host->root)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "a fixture tree has no process connector");
    connector->clock_offset = time_namespace_offset(host->root, "monotonic");
    if (broadcast_open(&connector->socket, NETLINK_CONNECTOR, CN_IDX_PROC) &&
        send_request(connector, PROC_CN_MCAST_LISTEN) && is_answered(connector))
        return NULL;
    broadcast_deinit(&connector->socket);
    return sonde_error_create(SONDE_FAILED_PRECONDITION, "the process connector does not answer; it needs "
                                                         "CONFIG_PROC_EVENTS, and sonded as root outside containers");
}

void connector_deinit(struct connector *connector)
{
    // Older kernels count their listeners by these requests alone.
    if (connector->socket.fd >= 0)
        send_request(connector, PROC_CN_MCAST_IGNORE);
    broadcast_deinit(&connector->socket);
}

static void forget_thread(struct known_process *process, int32_t tid)
{
    for (size_t i = process->threads.count; i-- > 0;)
        if (process->threads.items[i] == tid)
            vec_remove(&process->threads, i);
}

// The first scan may have seen it already.
static void add_thread(struct processes *processes, struct known_process *process, int32_t tid)
{
    forget_thread(process, tid);
    processes->failed |= !vec_push(&process->threads, tid);
}

static void on_fork(struct processes *processes, const struct fork_proc_event *fork, uint64_t time)
{
    bool is_thread = fork->child_pid != fork->child_tgid;
    struct known_process *process = is_thread ? processes_find(processes, fork->child_tgid)
                                              : processes_add(processes, fork->child_tgid, fork->parent_tgid, time);
    if (!process)
        return;
    add_thread(processes, process, fork->child_pid);
    if (!is_thread)
        processes_report(processes, process, PROCESS_START, time);
}

static void on_exec(struct processes *processes, struct known_process *process, uint64_t time)
{
    struct proc_stat stat;
    snprintf(process->name, sizeof process->name, "%s",
             processes_read_stat(processes, process->pid, &stat) ? stat.comm : "");
    process->threads.count = 0;
    add_thread(processes, process, process->pid);
    processes_report(processes, process, PROCESS_EXEC, time);
}

// A process ends with its last thread, which need not be the main one.
static void on_thread_exit(struct processes *processes, struct known_process *process,
                           const struct exit_proc_event *exit, uint64_t time)
{
    forget_thread(process, exit->process_pid);
    if (process->threads.count)
        return;
    processes_report_end(processes, process, (int)(exit->exit_code & UINT16_MAX), time);
    processes_remove(processes, process);
}

bool connector_read(const struct connector *connector, struct processes *processes)
{
    struct proc_event event;
    ssize_t size = receive(connector, &event);
    if (size <= 0)
        return size == 0;
    uint64_t monotonic = clock_read(CLOCK_MONOTONIC), now = clock_boottime();
    uint64_t time = MIN(event.timestamp_ns + (uint64_t)connector->clock_offset + (now - monotonic), now);
    if (event.what == PROC_EVENT_FORK) {
        on_fork(processes, &event.event_data.fork, time);
        return true;
    }
    // The other events all start as this one does.
    const struct exec_proc_event *who = &event.event_data.exec;
    struct known_process *process = event.what ? processes_find(processes, who->process_tgid) : NULL;
    if (!process)
        return true;
    if (event.what == PROC_EVENT_EXEC) {
        on_exec(processes, process, time);
    } else if (event.what == PROC_EVENT_EXIT) {
        on_thread_exit(processes, process, &event.event_data.exit, time);
    } else if (event.what == PROC_EVENT_UID) {
        process->uid = event.event_data.id.r.ruid;
        process->effective_uid = event.event_data.id.e.euid;
    } else if (event.what == PROC_EVENT_COMM && who->process_pid == process->pid) {
        snprintf(process->name, sizeof process->name, "%.16s", event.event_data.comm.comm);
    }
    return true;
}
