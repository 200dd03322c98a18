#include "server/session/exit_watch.h"

#include <limits.h>
#include <stdio.h>

#include "common/loop.h"
#include "common/procfs.h"
#include "common/shortage.h"

// Polling works on every kernel, which a pidfd does not.
#define POLL_PERIOD (200 * NS_PER_MS)

struct exit_watch {
    VEC(int) processes; // Their folders in /proc, until they are seen to have exited.
    struct event *timer, *changed;
};

static void on_timer(evutil_socket_t fd, short what, void *argument)
{
    struct exit_watch *watch = argument;
    for (; watch->processes.count; watch->processes.count--) {
        int *last = &watch->processes.items[watch->processes.count - 1];
        struct proc_stat stat;
        errno = 0;
        if (proc_stat_read(*last, "stat", &stat) ? stat.state != 'Z' || stat.threads > 1 : errno_is_shortage(errno))
            return;
        close_fd(last);
    }
    event_del(watch->timer);
    event_active(watch->changed, 0, 0);
}

struct sonde_error *exit_watch_create(const char *root, const int32_t *pids, size_t count, struct event *changed,
                                      struct exit_watch **ret)
{
    AUTO(exit_watch) watch = calloc(1, sizeof *watch);
    if (!watch || !vec_reserve(&watch->processes, count))
        return sonde_error_no_memory();
    watch->changed = changed;
    if (!(watch->timer = event_new(event_get_base(changed), -1, EV_PERSIST, on_timer, watch)))
        return sonde_error_no_memory();
    for (size_t i = 0; i < count; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/proc/%d", root, pids[i]);
        int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (fd < 0 && errno_is_shortage(errno))
            return sonde_error_errno("open %s", path);
        watch->processes.items[watch->processes.count++] = fd;
    }
    timer_set(watch->timer, POLL_PERIOD);
    *ret = TAKE(watch);
    return NULL;
}

void exit_watch_destroy(struct exit_watch *watch)
{
    if (!watch)
        return;
    VEC_EACH(fd, &watch->processes)
        close_fd(fd);
    vec_deinit(&watch->processes);
    event_destroy(watch->timer);
    free(watch);
}

bool exit_watch_has_fired(const struct exit_watch *watch)
{
    return !watch->processes.count;
}
