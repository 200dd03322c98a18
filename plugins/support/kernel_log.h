// New messages of the kernel's log, from /dev/kmsg. In a fixture tree that is a file which grows.
#pragma once

#include "plugins/support/bridge.h"

struct kernel_message {
    uint64_t time;
    int level;        // LOG_EMERG to LOG_DEBUG.
    bool from_kernel; // Otherwise a program wrote it there.
    uint32_t tid;     // 0 unless the kernel has CONFIG_PRINTK_CALLER.
    const char *text; // As the kernel escapes it.
};

struct kernel_log {
    const struct sonde_host *host;
    int fd; // -1 while it is closed.
    bool can_poll;
    uint64_t next_number; // 0 before the first message.
    uint64_t empty_at;
    size_t taken, size;
    char text[16384];
};

// Takes the `system` grant.
struct sonde_error *kernel_log_open(struct kernel_log *log, const struct sonde_host *host);
void kernel_log_deinit(struct kernel_log *log);

// Passes over what is there already.
void kernel_log_start(struct kernel_log *log);

// False if there is none now. Messages that the kernel has overwritten are counted as lost.
bool kernel_log_next(struct kernel_log *log, struct kernel_message *message);

static inline struct pollfd kernel_log_pollfd(const struct kernel_log *log)
{
    return (struct pollfd){ .fd = log->can_poll ? log->fd : -1, .events = POLLIN };
}
