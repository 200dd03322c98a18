#include "server/store/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

int folder_open(int parent_fd, const char *recording)
{
    return openat(parent_fd, recording, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

struct sonde_error *folder_each(int dir_fd, struct sonde_error *(*visit)(void *context, const char *entry),
                                void *context)
{
    AUTO_FD own = folder_open(dir_fd, ".");
    DIR *dir = own < 0 ? NULL : fdopendir(own);
    if (!dir)
        return sonde_error_errno("list a folder of the state");
    own = -1;
    struct sonde_error *err = NULL;
    for (const struct dirent *entry; !err && (entry = readdir(dir));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            err = visit(context, entry->d_name);
    closedir(dir);
    return err;
}

struct listing {
    int dir_fd;
    const char *recording;
    struct folder_files *files;
};

static struct sonde_error *list_entry(void *context, const char *entry)
{
    const struct listing *listing = context;
    struct folder_file file = { 0 };
    struct stat status;
    if (!file_name_parse(listing->recording, entry, &file.part) ||
        fstatat(listing->dir_fd, entry, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(status.st_mode))
        return NULL;
    snprintf(file.name.text, sizeof file.name.text, "%s", entry);
    file.is_snapshot = file_name_is_snapshot(listing->recording, entry);
    file.size = (uint64_t)status.st_size;
    return vec_push(listing->files, file) ? NULL : sonde_error_no_memory();
}

static int compare_parts(const void *a, const void *b)
{
    uint32_t left = ((const struct folder_file *)a)->part, right = ((const struct folder_file *)b)->part;
    return (left > right) - (left < right);
}

struct sonde_error *folder_list(int parent_fd, const char *recording, struct folder_files *files)
{
    AUTO_FD dir_fd = folder_open(parent_fd, recording);
    if (dir_fd < 0)
        return sonde_error_errno("open the recording %s", recording);
    files->count = 0;
    TRY(folder_each(dir_fd, list_entry, &(struct listing){ dir_fd, recording, files }));
    vec_sort(files, compare_parts);
    return NULL;
}

uint64_t folder_files_size(const struct folder_files *files)
{
    uint64_t size = 0;
    VEC_EACH(file, files)
        size += file->size;
    return size;
}

struct sonde_error *folder_open_file(int parent_fd, const char *recording, const char *file, int flags, int *ret)
{
    uint32_t part;
    struct stat status;
    AUTO_FD dir_fd = folder_open(parent_fd, recording);
    AUTO_FD fd = -1;
    errno = dir_fd < 0 ? errno : ENOENT;
    if (dir_fd >= 0 && file_name_parse(recording, file, &part))
        fd = openat(dir_fd, file, flags | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 && errno != ENOENT && errno != ELOOP && errno != ENOTDIR)
        return sonde_error_errno("open %s", file);
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return sonde_error_create(SONDE_NOT_FOUND, "the recording %s has no file '%.200s'", recording, file);
    *ret = take_fd(&fd);
    return NULL;
}

void folder_remove_leftovers(int parent_fd, const char *recording)
{
    AUTO_FD dir_fd = folder_open(parent_fd, recording);
    if (dir_fd < 0)
        return;
    unlinkat(dir_fd, FOLDER_RESERVE_FILE, 0);
    unlinkat(dir_fd, FOLDER_NEW_FILE, 0);
}

static struct sonde_error *remove_entry(void *dir_fd, const char *entry)
{
    return unlinkat(*(int *)dir_fd, entry, 0) < 0 ? sonde_error_errno("remove %s", entry) : NULL;
}

struct sonde_error *folder_remove(int parent_fd, const char *recording)
{
    AUTO_FD dir_fd = folder_open(parent_fd, recording);
    if (dir_fd < 0)
        return errno == ENOENT || errno == ENOTDIR || errno == ELOOP ? NULL : sonde_error_errno("open %s", recording);
    TRY(folder_each(dir_fd, remove_entry, &dir_fd));
    return unlinkat(parent_fd, recording, AT_REMOVEDIR) < 0 ? sonde_error_errno("remove %s", recording) : NULL;
}
