#include "common/buf.h"

#include <stdio.h>

void buf_deinit(struct buf *buf)
{
    free(buf->data);
    *buf = (struct buf){ 0 };
}

bool buf_grow(struct buf *buf, size_t extra)
{
    // One byte beyond `size` is always there, for buf_string().
    if (!buf->failed && extra < SIZE_MAX / 2 - buf->size) {
        size_t capacity = MAX(MAX(buf->size + extra + 1, buf->capacity + buf->capacity / 2), 64);
        uint8_t *data = realloc(buf->data, capacity);
        if (data) {
            buf->data = data;
            buf->capacity = capacity;
            return true;
        }
    }
    buf->failed = true;
    return false;
}

void buf_vprintf(struct buf *buf, const char *format, va_list args)
{
    va_list again;
    va_copy(again, args);
    size_t room = buf->capacity - buf->size;
    int size = vsnprintf(room ? (char *)buf->data + buf->size : NULL, room, format, args);
    char *end = size < 0 ? NULL : (char *)buf_reserve(buf, (size_t)size);
    if (end) {
        if ((size_t)size >= room)
            vsnprintf(end, (size_t)size + 1, format, again);
        buf->size += (size_t)size;
    } else {
        buf->failed = true;
    }
    va_end(again);
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    buf_vprintf(buf, format, args);
    va_end(args);
}

void buf_consume(struct buf *buf, size_t size)
{
    if (!size)
        return;
    buf->size -= size;
    memmove(buf->data, buf->data + size, buf->size);
}

const char *buf_string(struct buf *buf)
{
    if (!buf->data)
        return "";
    buf->data[buf->size] = '\0';
    return (const char *)buf->data;
}
