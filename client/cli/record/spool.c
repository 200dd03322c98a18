#include "client/cli/record/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sys/uio.h>

#include "common/thread.h"

#define WORTH_SHRINKING (16 * MIB)

struct sonde_error *spool_init(struct spool *spool, const char *neighbour)
{
    AUTO_FREE char *path = strdup(neighbour);
    int fd = path ? open(dirname(path), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600) : -1;
    *spool = (struct spool){ .file = fd < 0 ? tmpfile() : fdopen(fd, "r+"), .lock = PTHREAD_MUTEX_INITIALIZER };
    if (!spool->file) {
        close_fd(&fd);
        return sonde_error_errno("make a temporary file");
    }
    fcntl(fileno(spool->file), F_SETFD, FD_CLOEXEC);
    return NULL;
}

void spool_deinit(struct spool *spool)
{
    if (spool->file)
        fclose(TAKE(spool->file));
}

struct sonde_error *spool_push(struct spool *spool, struct bytes item, bool *was_empty)
{
    HOLD(&spool->lock);
    int fd = fileno(spool->file);
    *was_empty = spool->begin == spool->end;
    if (*was_empty && spool->end > (off_t)WORTH_SHRINKING && ftruncate(fd, 0) < 0)
        return sonde_error_errno("empty the queue of lines");
    if (*was_empty)
        spool->begin = spool->end = 0;
    struct iovec parts[] = { { &item.size, sizeof item.size }, { (void *)item.data, item.size } };
    errno = ENOSPC; // For a short write.
    ssize_t size = pwritev(fd, parts, COUNT_OF(parts), spool->end);
    if (size != (ssize_t)(sizeof item.size + item.size))
        return sonde_error_errno("queue lines for their reader");
    spool->end += size;
    return NULL;
}

struct sonde_error *spool_take(struct spool *spool, struct buf *item)
{
    HOLD(&spool->lock);
    buf_clear(item);
    if (spool->begin == spool->end)
        return NULL;
    int fd = fileno(spool->file);
    size_t size;
    errno = EIO; // For a short read.
    if (pread(fd, &size, sizeof size, spool->begin) != sizeof size || !buf_reserve(item, size) ||
        pread(fd, item->data, size, spool->begin + (off_t)sizeof size) != (ssize_t)size)
        return sonde_error_errno("read the queue of lines");
    item->size = size;
    spool->begin += (off_t)(sizeof size + size);
    return NULL;
}
