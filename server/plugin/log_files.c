#include "server/plugin/log_files.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/file.h"

static bool is_plain(const char *path)
{
    if (*path != '/' || strlen(path) >= PATH_MAX)
        return false;
    for (size_t size; *path++; path += size) {
        size = strcspn(path, "/");
        if (size <= 2 && strspn(path, ".") == size)
            return false;
    }
    return true;
}

bool log_file_is_listed(const struct grant *grant, const char *path)
{
    for (size_t i = 0; is_plain(path) && i < grant->log_file_count; i++)
        if (fnmatch(grant->log_files[i], path, FNM_PATHNAME | FNM_PERIOD) == 0)
            return true;
    return false;
}

// Stops at a link, and gives that.
static int find_without_links(const char *path)
{
    char copy[PATH_MAX], *rest = copy;
    snprintf(copy, sizeof copy, "%s", path + 1);
    int fd = open("/", O_PATH | O_CLOEXEC);
    for (struct stat status; rest && fd >= 0 && fstat(fd, &status) == 0 && !S_ISLNK(status.st_mode);) {
        AUTO_FD folder = fd;
        fd = openat(folder, strsep(&rest, "/"), O_PATH | O_NOFOLLOW | O_CLOEXEC);
    }
    return fd;
}

struct sonde_error *log_file_open(const char *path, bool follow_links, int *ret)
{
    AUTO_FD found = follow_links ? open(path, O_PATH | O_CLOEXEC) : find_without_links(path);
    struct stat status;
    if (found < 0 || fstat(found, &status) < 0)
        return sonde_error_errno("open %s", path);
    if (S_ISLNK(status.st_mode))
        return sonde_error_create(SONDE_PERMISSION_DENIED,
                                  "%s leads through a symbolic link; list and follow its real path", path);
    if (!S_ISREG(status.st_mode))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "%s is not a regular file", path);
    if (!follow_links && status.st_nlink > 1)
        return sonde_error_create(SONDE_PERMISSION_DENIED, "%s is a hard link, and so may be any file", path);
    *ret = file_reopen(found);
    return *ret < 0 ? sonde_error_errno("open %s", path) : NULL;
}
