#include "common/output_copy.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

#include "common/clock.h"

// Writes up to PIPE_BUF are whole or nothing.
#define CHUNK_DATA (PIPE_BUF - sizeof(struct output_chunk))

bool output_copy_open(struct output_copy *copy, int *read_end)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return false;
    *read_end = ends[0];
    *copy = (struct output_copy){ .fd = ends[1] };
    return true;
}

// A pipe's pages may be only half used. Data stops short of that, so that word of a gap still fits.
static size_t room_in(int fd)
{
    int queued = 0, capacity = fcntl(fd, F_GETPIPE_SZ);
    ioctl(fd, FIONREAD, &queued);
    return (size_t)MAX(capacity / 2 - 2 * PIPE_BUF - queued, 0);
}

static bool put_chunk(struct output_copy *copy, int fd, uint64_t time, struct bytes data)
{
    struct output_chunk *gap = &copy->gaps[fd - 1];
    struct output_chunk head = { time, gap->lost_lines, (uint16_t)data.size, (uint8_t)fd, gap->gap };
    struct iovec parts[] = { { &head, sizeof head }, { (void *)data.data, data.size } };
    if (writev(copy->fd, parts, COUNT_OF(parts)) < 0)
        return false;
    *gap = (struct output_chunk){ 0 };
    return true;
}

void output_copy_write(struct output_copy *copy, int fd, struct bytes data)
{
    if (copy->fd < 0)
        return;
    uint64_t time = clock_boottime();
    size_t at = 0;
    for (size_t room = room_in(copy->fd), size; at < MIN(data.size, room); at += size) {
        size = MIN(data.size - at, CHUNK_DATA);
        if (!put_chunk(copy, fd, time, (struct bytes){ data.data + at, size }))
            break;
    }
    if (at == data.size)
        return;
    struct output_chunk *gap = &copy->gaps[fd - 1];
    for (; at < data.size; at++)
        gap->lost_lines += data.data[at] == '\n';
    gap->gap = data.data[data.size - 1] == '\n' ? OUTPUT_GAP : OUTPUT_GAP_MID_LINE;
    put_chunk(copy, fd, time, (struct bytes){ 0 });
}
