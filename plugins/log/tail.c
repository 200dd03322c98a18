#include "plugins/log/tail.h"

#include <stdio.h>
#include <sys/inotify.h>
#include <sys/stat.h>

enum {
    READ_SIZE = 64 * 1024
};

static void close_generation(const struct tail *tail, struct generation *file)
{
    if (file->watch >= 0)
        inotify_rm_watch(tail->inotify_fd, file->watch);
    file->watch = -1;
    close_fd(&file->fd);
}

// Takes `fd` over.
static void open_generation(struct tail *tail, int fd)
{
    char name[32];
    snprintf(name, sizeof name, "/proc/self/fd/%d", fd);
    struct generation *file = &tail->present;
    file->fd = fd;
    file->watch = inotify_add_watch(tail->inotify_fd, name, IN_MODIFY);
    file->offset = 0;
    file->recent_size = 0;
    file->stream.size = 0;
}

int tail_init(struct tail *tail, struct line_writer *writer, const char *path, int inotify_fd)
{
    const struct sonde_host *host = writer->batch.host;
    struct generation none = { .fd = -1, .watch = -1, .stream = { writer, path, 'I' } };
    *tail = (struct tail){ host, path, inotify_fd, none, none };
    int fd = -1, status = host->open_log(host, path, &fd);
    if (status == SONDE_PLUGIN_OK)
        open_generation(tail, fd);
    if (status != SONDE_PLUGIN_NOT_FOUND)
        return status;
    host->note(host, "%s is not there yet; it is followed once it is", path);
    return SONDE_PLUGIN_OK;
}

void tail_deinit(struct tail *tail)
{
    close_generation(tail, &tail->present);
    close_generation(tail, &tail->previous);
}

void tail_start(struct tail *tail)
{
    struct generation *file = &tail->present;
    if (file->fd < 0)
        return;
    off_t end = lseek(file->fd, 0, SEEK_END), from = MAX(end - (off_t)sizeof file->recent, 0);
    ssize_t size = pread(file->fd, file->recent, sizeof file->recent, from);
    file->recent_size = (size_t)MAX(MIN(size, end - from), 0);
    file->offset = from + (off_t)file->recent_size;
}

// A writer without O_APPEND leaves a hole where the file was truncated.
static void start_over(struct generation *file, uint64_t now)
{
    line_stream_finish(&file->stream, now);
    file->offset = MAX(lseek(file->fd, 0, SEEK_DATA), 0);
    file->recent_size = 0;
}

static bool read_generation(struct generation *file)
{
    if (file->fd < 0)
        return false;
    // The recent bytes are read again with what follows them, so that no truncation can fall between the two.
    uint8_t data[READ_SIZE];
    if (!file->offset)
        file->offset = MAX(lseek(file->fd, 0, SEEK_DATA), 0);
    ssize_t result = pread(file->fd, data, sizeof data, file->offset - (off_t)file->recent_size);
    if (result < 0)
        return false;
    size_t size = (size_t)result, old = file->recent_size;
    uint64_t now = clock_boottime();
    if (size < old || memcmp(data, file->recent, old) != 0) {
        start_over(file, now);
        return true;
    }
    size_t first = old;
    while (!file->stream.size && first < size && !data[first]) // The rest of that hole.
        first++;
    line_stream_feed(&file->stream, now, (struct bytes){ data + first, size - first });
    file->offset += (off_t)(size - old);
    file->recent_size = MIN(size, sizeof file->recent);
    memcpy(file->recent, data + size - file->recent_size, file->recent_size);
    return size == sizeof data;
}

bool tail_read(struct tail *tail)
{
    return read_generation(&tail->previous) || read_generation(&tail->present);
}

static bool is_same_file(int a, int b)
{
    struct stat first, second;
    return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static void retire_previous(struct tail *tail)
{
    line_stream_finish(&tail->previous.stream, clock_boottime());
    close_generation(tail, &tail->previous);
}

void tail_look(struct tail *tail)
{
    const struct sonde_host *host = tail->host;
    struct stat status;
    bool is_deleted = fstat(tail->previous.fd, &status) == 0 && !status.st_nlink;
    if (read_generation(&tail->previous))
        return;
    if (is_deleted) // Its space is freed only once it is closed.
        retire_previous(tail);

    AUTO_FD fd = -1;
    int result = host->open_log(host, tail->path, &fd);
    if (result != SONDE_PLUGIN_OK && result != SONDE_PLUGIN_NOT_FOUND && !tail->noted_refusal) {
        tail->noted_refusal = true;
        host->note(host, "%s is now a link, not a regular file, or unreadable; what is there is not followed",
                   tail->path);
    }
    if (result != SONDE_PLUGIN_OK || is_same_file(fd, tail->present.fd))
        return;
    if (is_same_file(fd, tail->previous.fd)) {
        struct generation returned = tail->previous;
        tail->previous = tail->present;
        tail->present = returned;
        return;
    }
    retire_previous(tail);
    tail->previous = tail->present;
    open_generation(tail, take_fd(&fd));
}

void tail_finish(struct tail *tail)
{
    line_stream_finish(&tail->previous.stream, clock_boottime());
    line_stream_finish(&tail->present.stream, clock_boottime());
}
