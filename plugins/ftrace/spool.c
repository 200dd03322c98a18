#include "plugins/ftrace/spool.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/random.h"
#include "plugins/support/tracefs.h"

#define PARENT "/run/sonde"
#define FOLDER PARENT "/markers"
#define LOCK_PATIENCE NS_PER_S
#define FULL_INBOX (32 * MIB)
#define LARGEST_PULL (16 * MIB) // From one CPU, so that a flood of markers cannot keep the lock for ever.

struct inbox {
    uint32_t cpu;
    int fd;
};

// Everybody's inboxes, with the folder locked.
struct round {
    int dir_fd;
    VEC(struct inbox) inboxes;
};

static void round_deinit(struct round *round)
{
    VEC_EACH(inbox, &round->inboxes)
        close(inbox->fd);
    vec_deinit(&round->inboxes);
    flock(round->dir_fd, LOCK_UN);
}

// An inbox is named CPU-TOKEN. Those without an owner are removed on the way.
static struct sonde_error *round_begin(struct round *round)
{
    if (!lock_within(round->dir_fd, LOCK_PATIENCE))
        return sonde_error_errno("lock " FOLDER);
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandirat(round->dir_fd, ".", &entries, NULL, NULL);
    struct sonde_error *err = count < 0 ? sonde_error_errno("list " FOLDER) : NULL;
    for (int i = 0; i < count; i++) {
        AUTO_FREE struct dirent *entry = entries[i];
        if (err || entry->d_name[0] == '.')
            continue;
        AUTO_FD fd = openat(round->dir_fd, entry->d_name, O_WRONLY | O_APPEND | O_NOFOLLOW | O_CLOEXEC);
        if (fd < 0)
            err = sonde_error_errno("open an inbox in " FOLDER);
        else if (flock(fd, LOCK_SH | LOCK_NB) == 0)
            unlinkat(round->dir_fd, entry->d_name, 0);
        else if (vec_push(&round->inboxes, (struct inbox){ (uint32_t)strtoul(entry->d_name, NULL, 10), fd }))
            take_fd(&fd);
        else
            err = sonde_error_no_memory();
    }
    return err;
}

struct sonde_error *spool_join(struct spool *spool, struct kernel_ring *top, const char *root)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s" PARENT, root);
    TRY(file_make_dirs(path, 0755));
    snprintf(path, sizeof path, "%s" FOLDER, root);
    TRY(file_make_dirs(path, 0700));
    if ((spool->dir_fd = tracefs_open_dir(AT_FDCWD, path)) < 0)
        return sonde_error_errno("open %s", path);
    if (!(spool->page = malloc(top->layout.size)))
        return sonde_error_no_memory();
    SCOPED(round) round = { spool->dir_fd };
    TRY(round_begin(&round));
    VEC_EACH(lane, &top->lanes) {
        snprintf(path, sizeof path, "%u-%016jx", lane->cpu, (uintmax_t)random_token());
        lane->inbox_fd = openat(spool->dir_fd, path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (lane->inbox_fd < 0 || flock(lane->inbox_fd, LOCK_EX) < 0)
            return sonde_error_errno("create an inbox in " FOLDER);
    }
    return NULL;
}

// An owner that has stopped reading gets a page that is nonsense, which it counts as loss, and then no more.
static bool deliver(const struct inbox *inbox, const uint8_t *page, size_t size)
{
    struct stat status;
    if (fstat(inbox->fd, &status) < 0)
        return false;
    uint64_t held = (uint64_t)status.st_blocks * 512;
    if (held < FULL_INBOX)
        return file_write_all(inbox->fd, page, size);
    AUTO_FREE uint8_t *nonsense = held < FULL_INBOX + size ? malloc(size) : NULL;
    return !nonsense || file_write_all(inbox->fd, memset(nonsense, 0xff, size), size);
}

struct sonde_error *spool_pull(struct spool *spool, struct kernel_ring *top)
{
    SCOPED(round) round = { spool->dir_fd };
    AUTO(sonde_error) err = round_begin(&round);
    if (err) // Markers wait in the kernel while a process that has the lock is stopped.
        return err->errno_value == EWOULDBLOCK ? NULL : TAKE(err);
    size_t size = top->layout.size;
    VEC_EACH(lane, &top->lanes) {
        // Frees what we have read.
        fallocate(lane->inbox_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, lseek(lane->inbox_fd, 0, SEEK_CUR));
        for (size_t pulled = 0; pulled < LARGEST_PULL && lane_read_pipe(lane, spool->page) > 0; pulled += size)
            VEC_EACH(inbox, &round.inboxes)
                if (inbox->cpu == lane->cpu && !deliver(inbox, spool->page, size))
                    return sonde_error_errno("pass trace markers on through " FOLDER);
    }
    return NULL;
}

static void remove_orphans(int dir_fd)
{
    SCOPED(round) round = { dir_fd };
    sonde_error_destroy(round_begin(&round));
}

void spool_deinit(struct spool *spool)
{
    if (spool->dir_fd >= 0)
        remove_orphans(spool->dir_fd);
    close_fd(&spool->dir_fd);
    free(TAKE(spool->page));
}

void spool_recover(const char *root)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s" FOLDER, root);
    AUTO_FD dir_fd = tracefs_open_dir(AT_FDCWD, path);
    if (dir_fd >= 0)
        remove_orphans(dir_fd);
}
