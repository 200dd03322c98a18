#include "common/file.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/units.h"

struct sonde_error *file_read_fd(int fd, const char *name, size_t limit, struct buf *out)
{
    buf_clear(out);
    for (;;) {
        uint8_t *end = buf_reserve(out, 4 * KIB);
        if (!end)
            return sonde_error_no_memory();
        ssize_t got = read(fd, end, out->capacity - out->size - 1);
        if (got == 0)
            return NULL;
        if (got < 0 && errno != EINTR)
            return sonde_error_errno("read %s", name);
        out->size += (size_t)MAX(got, 0);
        if (out->size > limit)
            return sonde_error_create(SONDE_OUT_OF_RANGE, "%s is larger than the limit of %s", name,
                                      units_size(limit).text);
    }
}

struct sonde_error *file_read(int dir_fd, const char *path, size_t limit, struct buf *out)
{
    AUTO_FD fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return sonde_error_errno("open %s", path);
    return file_read_fd(fd, path, limit, out);
}

int file_reopen(int found_fd)
{
    char name[32];
    snprintf(name, sizeof name, "/proc/self/fd/%d", found_fd);
    return open(name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

bool file_write_all(int fd, const void *data, size_t size)
{
    for (const uint8_t *next = data; size;) {
        ssize_t written = write(fd, next, size);
        if (written >= 0) {
            next += written;
            size -= (size_t)written;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, -1);
        } else if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

struct sonde_error *file_replace(int dir_fd, const char *path, const void *data, size_t size, mode_t mode)
{
    SCOPED(buf) name = { 0 };
    buf_printf(&name, "%s.%d.new", path, (int)getpid());
    if (name.failed)
        return sonde_error_no_memory();
    const char *temporary = buf_string(&name);
    unlinkat(dir_fd, temporary, 0);
    AUTO_FD fd = openat(dir_fd, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0)
        return sonde_error_errno("create %s", path);
    if (file_write_all(fd, data, size) && fsync(fd) == 0 && renameat(dir_fd, temporary, dir_fd, path) == 0)
        return NULL;
    struct sonde_error *err = sonde_error_errno("write %s", path);
    unlinkat(dir_fd, temporary, 0);
    return err;
}

static bool read_sudo_id(const char *variable, uint64_t *ret)
{
    const char *text = geteuid() == 0 ? secure_getenv(variable) : NULL;
    AUTO(sonde_error) err = text ? units_parse_count(text, 0, UINT32_MAX - 1, ret) : NULL;
    return text && !err;
}

int file_open_private(const char *path, int flags, bool *created)
{
    uint64_t uid = 0, gid = 0;
    bool under_sudo = read_sudo_id("SUDO_UID", &uid) && read_sudo_id("SUDO_GID", &gid);
    int fd = open(path, flags | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (created)
        *created = fd >= 0;
    if (fd >= 0 && under_sudo && fchown(fd, (uid_t)uid, (gid_t)gid) < 0)
        return fd; // Not every file system has owners, and the file is as good without.
    if (fd >= 0 || errno != EEXIST || (flags & O_EXCL))
        return fd;
    // In a folder like /tmp, fs.protected_regular would refuse O_CREAT on the file that the last run gave away.
    struct stat status;
    bool is_users = under_sudo && lstat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_uid == uid;
    return open(path, flags | O_CLOEXEC | (is_users ? O_NOFOLLOW : O_CREAT), 0600);
}

struct sonde_error *file_make_dirs(const char *path, mode_t mode)
{
    AUTO_FREE char *prefix = strdup(path);
    if (!prefix)
        return sonde_error_no_memory();
    for (char *end = prefix; *end;) {
        end = strchrnul(end + 1, '/');
        char kept = *end;
        *end = '\0';
        if (mkdir(prefix, mode) < 0 && errno != EEXIST)
            return sonde_error_errno("create the folder %s", prefix);
        *end = kept;
    }
    return NULL;
}
