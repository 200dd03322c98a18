#include "proto/pb.h"

#include "common/text.h"

void pb_put_text(struct buf *out, uint32_t field, const void *text, size_t size)
{
    pb_put_bytes(out, field, text, size);
    if (!out->failed)
        text_repair_utf8((char *)out->data + out->size - size, size);
}

void pb_put_string(struct buf *out, uint32_t field, const char *string)
{
    if (string && *string)
        pb_put_text(out, field, string, strlen(string));
}

// pb_begin() left one byte for the length; make room for the rest of it.
void pb_end_long(struct buf *out, size_t begin)
{
    if (out->failed || !buf_reserve(out, PB_MAX_VARINT))
        return;
    uint8_t length[PB_MAX_VARINT];
    size_t size = out->size - begin;
    size_t length_size = (size_t)(pb_write_varint(length, size) - length);
    memmove(out->data + begin - 1 + length_size, out->data + begin, size);
    memcpy(out->data + begin - 1, length, length_size);
    out->size += length_size - 1;
}
