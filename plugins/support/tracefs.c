#include "plugins/support/tracefs.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>

#include "common/procfs.h"
#include "common/thread.h"

#define USUAL_PLACE "/sys/kernel/tracing"

struct mounting {
    int fd, errno_value;
};

// On a thread of its own, whose mount namespace ends with it.
static void *mount_privately(void *argument)
{
    struct mounting *mounting = argument;
    if (unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
        mount("tracefs", USUAL_PLACE, "tracefs", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) == 0)
        mounting->fd = tracefs_open_dir(AT_FDCWD, USUAL_PLACE);
    mounting->errno_value = errno;
    return NULL;
}

static struct sonde_error *refusal(int errno_value)
{
    if (errno_value == ENOENT || errno_value == ENODEV)
        return sonde_error_create(SONDE_FAILED_PRECONDITION,
                                  "this kernel has no tracefs; build it with CONFIG_FTRACE and CONFIG_EVENT_TRACING");
    errno = errno_value;
    return sonde_error_hint(sonde_error_errno("use " USUAL_PLACE), "%s",
                            geteuid() ? "kernel tracing needs root: use 'sudo sonde record', or run sonded as root"
                                      : "mount tracefs there, writable, or give sonded CAP_SYS_ADMIN to mount it");
}

struct sonde_error *tracefs_open(const char *root, int *ret)
{
    static const char *const places[] = { USUAL_PLACE, "/sys/kernel/debug/tracing" };
    struct mounting mounting = { .fd = -1, .errno_value = ENOENT };
    for (size_t i = 0; i < COUNT_OF(places) && mounting.fd < 0; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s%s", root, places[i]);
        AUTO_FD fd = tracefs_open_dir(AT_FDCWD, path);
        if (fd >= 0 && faccessat(fd, "instances", W_OK, AT_EACCESS) == 0)
            mounting.fd = take_fd(&fd);
        else if (errno != ENOENT)
            mounting.errno_value = errno;
    }
    if (mounting.fd < 0 && !*root) {
        pthread_t thread;
        TRY(thread_start("mount-tracefs", mount_privately, &mounting, &thread));
        pthread_join(thread, NULL);
    }
    *ret = mounting.fd;
    return mounting.fd < 0 ? refusal(mounting.errno_value) : NULL;
}

struct sonde_error *tracefs_write(int dir_fd, const char *path, const char *text)
{
    AUTO_FD fd = openat(dir_fd, path, O_WRONLY | O_CLOEXEC);
    if (fd < 0 || !file_write_all(fd, text, strlen(text)))
        return sonde_error_errno("write '%.100s' to tracefs %s", text, path);
    return NULL;
}

bool tracefs_says(int dir_fd, const char *path, const char *text)
{
    SCOPED(buf) contents = { 0 };
    return proc_read(dir_fd, path, &contents) && strncmp(buf_string(&contents), text, strlen(text)) == 0;
}

bool may_retry(uint64_t deadline)
{
    if (clock_boottime() > deadline)
        return false;
    nanosleep(&(struct timespec){ .tv_nsec = NS_PER_MS }, NULL);
    return true;
}

bool lock_within(int fd, uint64_t patience)
{
    uint64_t deadline = clock_boottime() + patience;
    while (flock(fd, LOCK_EX | LOCK_NB) < 0)
        if (errno != EWOULDBLOCK || !may_retry(deadline))
            return false;
    return true;
}
