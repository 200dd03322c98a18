#include "server/state_file.h"

#include <sys/file.h>

#include "common/file.h"

// The folder's own lock is the store's, which keeps it for good.
#define LOCK_FILE ".lock"

struct sonde_error *state_lock_take(struct state_lock *lock, const char *dir)
{
    TRY(sonde_error_hint(file_make_dirs(dir, 0700), "choose another folder with --state"));
    lock->dir = dir;
    if ((lock->dir_fd = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 ||
        (lock->lock_fd = openat(lock->dir_fd, LOCK_FILE, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600)) < 0 ||
        flock(lock->lock_fd, LOCK_EX) < 0)
        return sonde_error_errno("lock the state folder %s", dir);
    return NULL;
}

void state_lock_deinit(struct state_lock *lock)
{
    // Closing is not enough: a command that was forked meanwhile may have the descriptor too.
    if (lock->lock_fd >= 0)
        flock(lock->lock_fd, LOCK_UN);
    close_fd(&lock->lock_fd);
    close_fd(&lock->dir_fd);
}

struct sonde_error *state_file_replace(const struct state_lock *lock, const char *name, const struct buf *contents)
{
    if (contents->failed)
        return sonde_error_no_memory();
    TRY(sonde_error_wrap(file_replace(lock->dir_fd, name, contents->data, contents->size, 0600), "in %s", lock->dir));
    return fsync(lock->dir_fd) < 0 ? sonde_error_errno("write %s/%s", lock->dir, name) : NULL;
}
