#include "plugins/support/target_files.h"

#include <errno.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>

#include "common/procfs.h"

#ifdef SYS_setgroups32
#define SYS_SETGROUPS SYS_setgroups32
#else
#define SYS_SETGROUPS SYS_setgroups
#endif

bool target_rights_parse(struct bytes status, struct target_rights *ret)
{
    struct bytes uid_line, gid_line, groups = { 0 };
    uint64_t uids[4], gids[4], group; // The fourth is the one for files.
    if (!proc_value(status, "Uid", &uid_line) || proc_next_numbers(&uid_line, uids, 4) != 4 ||
        !proc_value(status, "Gid", &gid_line) || proc_next_numbers(&gid_line, gids, 4) != 4)
        return false;
    *ret = (struct target_rights){ .uid = (uint32_t)uids[3], .gid = (uint32_t)gids[3] };
    proc_value(status, "Groups", &groups);
    while (ret->group_count < TARGET_MAX_GROUPS && proc_next_number(&groups, &group))
        ret->groups[ret->group_count++] = (uint32_t)group;
    return true;
}

// While it lasts, this thread alone has a target's rights to files.
struct disguise {
    bool is_worn;
    gid_t *own_groups;
    int own_group_count;
};

static void disguise_deinit(struct disguise *disguise)
{
    int saved_errno = errno;
    if (disguise->is_worn) {
        setfsuid(geteuid());
        setfsgid(getegid());
        syscall(SYS_SETGROUPS, disguise->own_group_count, disguise->own_groups);
    }
    free(disguise->own_groups);
    errno = saved_errno;
}

static bool disguise_wear(struct disguise *disguise, const struct target_rights *rights)
{
    // A server that is not root cannot change its rights, and lends none that its own user lacks.
    if (rights->uid == geteuid() || geteuid() != 0)
        return true;
    int count = getgroups(0, NULL);
    if (count < 0 || !(disguise->own_groups = calloc((size_t)count + 1, sizeof(gid_t))) ||
        (disguise->own_group_count = getgroups(count, disguise->own_groups)) < 0)
        return false;
    // libc's setgroups() would change every thread.
    if (syscall(SYS_SETGROUPS, rights->group_count, rights->groups) != 0)
        return false;
    disguise->is_worn = true;
    setfsgid(rights->gid);
    setfsuid(rights->uid);
    errno = EPERM; // Neither reports a failure, but an invalid id asks for the present one.
    return (uint32_t)setfsgid((gid_t)-1) == rights->gid && (uint32_t)setfsuid((uid_t)-1) == rights->uid;
}

// For kernels before 5.6. The kernel reports mapped files by paths without links, so none needs to be followed.
static int find_without_links(int root_fd, const char *path)
{
    char copy[PATH_MAX], *rest = copy;
    snprintf(copy, sizeof copy, "%s", path);
    AUTO_FD fd = fcntl(root_fd, F_DUPFD_CLOEXEC, 0);
    for (const char *name; fd >= 0 && (name = strsep(&rest, "/"));) {
        if (strcmp(name, "..") == 0) {
            errno = EXDEV;
            return -1;
        }
        if (*name) {
            AUTO_FD folder = fd;
            fd = openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        }
    }
    return take_fd(&fd);
}

static int keep_if_regular(int found_fd, struct stat *status)
{
    AUTO_FD fd = found_fd;
    if (fd < 0 || fstat(fd, status) != 0)
        return -1;
    errno = EINVAL;
    return S_ISREG(status->st_mode) ? take_fd(&fd) : -1;
}

int target_file_find(int root_fd, const struct target_rights *rights, const char *path, struct stat *status)
{
    SCOPED(disguise) disguise = { 0 };
    if (!disguise_wear(&disguise, rights))
        return -1;
    struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS };
    int fd = (int)syscall(SYS_openat2, root_fd, path, &how, sizeof how);
    return keep_if_regular(fd < 0 && errno == ENOSYS ? find_without_links(root_fd, path) : fd, status);
}

int target_file_find_link(int process_fd, const char *name, struct stat *status)
{
    return keep_if_regular(openat(process_fd, name, O_PATH | O_CLOEXEC), status);
}

int target_file_read(int found_fd, const struct target_rights *rights)
{
    char name[16];
    snprintf(name, sizeof name, "%d", found_fd);
    AUTO_FD own_files = open("/proc/self/fd", O_PATH | O_DIRECTORY | O_CLOEXEC);
    SCOPED(disguise) disguise = { 0 };
    if (own_files < 0 || !disguise_wear(&disguise, rights))
        return -1;
    return openat(own_files, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC); // Its owner's lease must not hold us up.
}
