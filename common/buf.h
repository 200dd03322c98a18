// A growing run of bytes. Zero is a valid empty buffer.
//
// Running out of memory is sticky: appends then do nothing, and the writer checks `failed` once, at the end.
#pragma once

#include <stdarg.h>
#include <string.h>

#include "common/base.h"

struct buf {
    uint8_t *data;
    size_t size;
    size_t capacity;
    bool failed;
};

void buf_deinit(struct buf *buf);
bool buf_grow(struct buf *buf, size_t extra);

// Room for `extra` more bytes at the end, or NULL. The caller adds what it wrote there to `size`.
static inline uint8_t *buf_reserve(struct buf *buf, size_t extra)
{
    if (UNLIKELY(buf->capacity - buf->size <= extra) && !buf_grow(buf, extra))
        return NULL;
    return buf->data + buf->size;
}

static inline void buf_append(struct buf *buf, const void *data, size_t size)
{
    uint8_t *end = buf_reserve(buf, size);
    if (end && size) {
        memcpy(end, data, size);
        buf->size += size;
    }
}

static inline void buf_append_byte(struct buf *buf, uint8_t byte)
{
    buf_append(buf, &byte, 1);
}

static inline void buf_append_string(struct buf *buf, const char *string)
{
    buf_append(buf, string, strlen(string));
}

// Empties the buffer and forgets a failure, but keeps the memory.
static inline void buf_clear(struct buf *buf)
{
    buf->size = 0;
    buf->failed = false;
}

static inline struct bytes buf_bytes(const struct buf *buf)
{
    return (struct bytes){ buf->data, buf->size };
}

void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2);
void buf_vprintf(struct buf *buf, const char *format, va_list args);

// Removes the first `size` bytes.
void buf_consume(struct buf *buf, size_t size);

// The contents, terminated. Never NULL; valid until the next change.
const char *buf_string(struct buf *buf);
