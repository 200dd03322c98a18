#include "plugins/support/kernel_log.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <syslog.h>

#include "common/clock.h"

// A message is stamped a moment before it can be read.
#define STAMP_SLACK (10 * NS_PER_MS)

enum {
    MOST_OLD_MESSAGES = 1 << 20
};

struct sonde_error *kernel_log_open(struct kernel_log *log, const struct sonde_host *host)
{
    log->host = host;
    log->fd = -1;
    if (!host->has_system_grant(host))
        return sonde_error_create(SONDE_PERMISSION_DENIED,
                                  "the kernel's log needs `system: true` in the server's config, or an admin");
    AUTO_FD dev = plugin_open_dir(host, "/dev");
    struct stat status;
    if (dev < 0 || (log->fd = openat(dev, "kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC)) < 0) {
        const char *fix = errno == ENOENT ? "build the kernel with CONFIG_PRINTK, and mount /dev"
                                          : "run sonded as root, or set kernel.dmesg_restrict to 0";
        return sonde_error_hint(sonde_error_errno("open /dev/kmsg"), "%s", fix);
    }
    log->can_poll = fstat(log->fd, &status) == 0 && S_ISCHR(status.st_mode);
    return NULL;
}

void kernel_log_deinit(struct kernel_log *log)
{
    close_fd(&log->fd);
}

static char *next_line(struct kernel_log *log)
{
    while (log->fd >= 0) {
        char *line = log->text + log->taken, *end = memchr(line, '\n', log->size - log->taken);
        if (end) {
            *end = '\0';
            log->taken = (size_t)(end + 1 - log->text);
            return line;
        }
        // The kernel wants room for a whole message, and has none of this size.
        log->size = log->size - log->taken < sizeof log->text / 2 ? log->size - log->taken : 0;
        memmove(log->text, line, log->size);
        log->taken = 0;
        uint64_t now = clock_boottime();
        ssize_t size = read(log->fd, log->text + log->size, sizeof log->text - log->size);
        if (size > 0) {
            log->size += (size_t)size;
        } else if (size == 0 || errno != EPIPE) { // EPIPE is an overrun, which the next number shows.
            log->empty_at = now;
            break;
        }
    }
    return NULL;
}

// The log's clock is MONOTONIC but for its drift. A stamp that cannot be right gives way to the time of reading.
static uint64_t time_of(const struct kernel_log *log, uint64_t microseconds)
{
    uint64_t monotonic = clock_read(CLOCK_MONOTONIC), now = clock_boottime();
    uint64_t time = microseconds * NS_PER_US + (now - monotonic);
    return time <= now && time + STAMP_SLACK >= log->empty_at ? time : now;
}

// "PRIORITY,NUMBER,MICROSECONDS,FLAGS[,caller=Tn];TEXT". The lines of its properties start with a space.
static bool parse(const struct kernel_log *log, char *line, struct kernel_message *message, uint64_t *number)
{
    char *text = strchr(line, ';');
    if (*line == ' ' || !text)
        return false;
    *text++ = '\0';
    uint64_t fields[3];
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        fields[i] = strtoull(line, &line, 10);
        if (*line++ != ',')
            return false;
    }
    const char *caller = strstr(line, "caller=T");
    *number = fields[1];
    *message = (struct kernel_message){
        .time = time_of(log, fields[2]),
        .level = (int)LOG_PRI(fields[0]),
        .from_kernel = fields[0] <= LOG_PRIMASK,
        .tid = caller ? (uint32_t)strtoul(caller + strlen("caller=T"), NULL, 10) : 0,
        .text = text,
    };
    return true;
}

static bool next_message(struct kernel_log *log, struct kernel_message *message, uint64_t *missed)
{
    uint64_t number;
    for (char *line; (line = next_line(log));) {
        if (parse(log, line, message, &number)) {
            *missed = log->next_number && number > log->next_number ? number - log->next_number : 0;
            log->next_number = number + 1;
            return true;
        }
    }
    return false;
}

// Seeking to the end would not tell the number that comes next.
void kernel_log_start(struct kernel_log *log)
{
    struct kernel_message message;
    uint64_t missed;
    for (size_t i = 0; i < MOST_OLD_MESSAGES && next_message(log, &message, &missed);)
        i++;
}

bool kernel_log_next(struct kernel_log *log, struct kernel_message *message)
{
    uint64_t missed = 0;
    bool found = next_message(log, message, &missed);
    if (missed)
        log->host->loss(log->host, missed);
    return found;
}
