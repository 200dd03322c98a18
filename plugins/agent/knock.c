#include "plugins/agent/knock.h"

#include <errno.h>
#include <stdio.h>

#include "common/procfs.h"
#include "plugins/support/target_files.h"

static const char door_path[] = "/memfd:" AGENT_DOOR_NAME " (deleted)";

static bool find_mapping(int proc_fd, uint64_t *address)
{
    SCOPED(buf) maps = { 0 };
    if (!proc_read(proc_fd, "maps", &maps))
        return false;
    struct bytes text = buf_bytes(&maps);
    for (struct bytes line; proc_next_line(&text, &line);)
        if (memmem(line.data, line.size, door_path, sizeof door_path - 1))
            return proc_next_hex(&line, address);
    return false;
}

// The process may swap the descriptor for any other meanwhile, so what counts is the file that was really opened.
static int open_descriptor(int proc_fd)
{
    SCOPED(pid_vec) numbers = { 0 };
    if (!proc_list_ids(proc_fd, "fd", &numbers))
        return -1;
    VEC_EACH(number, &numbers) {
        char name[32], link[sizeof door_path] = "";
        snprintf(name, sizeof name, "fd/%d", *number);
        if (readlinkat(proc_fd, name, link, sizeof link - 1) < 0 || strcmp(link, door_path) != 0)
            continue;
        struct stat file;
        AUTO_FD found = target_file_find_link(proc_fd, name, &file);
        if (found < 0 || file.st_size != sizeof(struct agent_door) || file.st_nlink)
            continue;
        snprintf(name, sizeof name, "/proc/self/fd/%d", found);
        AUTO_FD fd = open(name, O_RDWR | O_CLOEXEC | O_NONBLOCK);
        int seals = fd < 0 ? -1 : fcntl(fd, F_GET_SEALS);
        if (seals >= 0 && (seals & AGENT_SEALS) == AGENT_SEALS)
            return take_fd(&fd);
    }
    return -1;
}

bool knock_find(struct knock *knock, int proc_fd, enum agent_source source)
{
    // Opened first: after an exec it reaches nothing.
    *knock = (struct knock){ .fd = openat(proc_fd, "mem", O_RDWR | O_CLOEXEC) };
    uint64_t address;
    if (!find_mapping(proc_fd, &address))
        return false;
    if (knock->fd >= 0)
        knock->offset = (off_t)address;
    else
        knock->fd = open_descriptor(proc_fd);
    return pread(knock->fd, &knock->door, sizeof knock->door, knock->offset) == sizeof knock->door &&
           knock->door.version == AGENT_VERSION && knock->door.is_present[source];
}

void knock_deinit(struct knock *knock)
{
    close_fd(&knock->fd);
}

bool knock_is_taken(const struct knock *knock, enum agent_source source, struct agent_invitation ours)
{
    uint64_t address = knock->door.invitations[source].address;
    if (!knock->door.calls[source] || address == ours.address)
        return false;
    struct sockaddr_un name;
    socklen_t name_size = agent_socket_address(source, address, &name);
    AUTO_FD fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return fd >= 0 && (connect(fd, (struct sockaddr *)&name, name_size) == 0 || errno == EAGAIN);
}

static bool put(const struct knock *knock, size_t array, enum agent_source source, const void *value, size_t size)
{
    return pwrite(knock->fd, value, size, knock->offset + (off_t)(array + source * size)) == (ssize_t)size;
}

bool knock_invite(const struct knock *knock, enum agent_source source, struct agent_invitation invitation)
{
    uint32_t call = agent_call_of(invitation);
    uint8_t is_late = true;
    return put(knock, offsetof(struct agent_door, invitations), source, &invitation, sizeof invitation) &&
           put(knock, offsetof(struct agent_door, is_late), source, &is_late, sizeof is_late) &&
           put(knock, offsetof(struct agent_door, calls), source, &call, sizeof call);
}
