// Protobuf for hot paths: an append-only encoder and a zero-copy decoder. Control messages use protobuf-c.
#pragma once

#include <endian.h>

#include "common/buf.h"

enum pb_wire_type {
    PB_VARINT = 0,
    PB_FIXED64 = 1,
    PB_BYTES = 2,
    PB_FIXED32 = 5,
};

enum {
    PB_MAX_VARINT = 10,
    PB_MAX_TAG = 5
};

// Encoding. Check `out->failed` once at the end.

static inline uint8_t *pb_write_varint(uint8_t *to, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *to++ = (uint8_t)(value | 0x80);
    *to++ = (uint8_t)value;
    return to;
}

// A bare varint, as in a packed array.
static inline void pb_append_varint(struct buf *out, uint64_t value)
{
    uint8_t *to = buf_reserve(out, PB_MAX_VARINT);
    if (to)
        out->size = (size_t)(pb_write_varint(to, value) - out->data);
}

// A tag and the varint behind it: a value or a length.
static inline void pb_put_head(struct buf *out, uint32_t field, enum pb_wire_type type, uint64_t value)
{
    uint8_t *to = buf_reserve(out, PB_MAX_TAG + PB_MAX_VARINT);
    if (to)
        out->size = (size_t)(pb_write_varint(pb_write_varint(to, field << 3 | type), value) - out->data);
}

// Leaves out a zero, as proto3 does.
static inline void pb_put_uint(struct buf *out, uint32_t field, uint64_t value)
{
    if (value)
        pb_put_head(out, field, PB_VARINT, value);
}

static inline void pb_put_int(struct buf *out, uint32_t field, int64_t value)
{
    pb_put_uint(out, field, (uint64_t)value);
}

static inline void pb_put_double(struct buf *out, uint32_t field, double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (!bits)
        return;
    bits = htole64(bits);
    pb_append_varint(out, field << 3 | PB_FIXED64);
    buf_append(out, &bits, sizeof bits);
}

// Written even when empty, so it also serves for repeated fields and encoded messages.
static inline void pb_put_bytes(struct buf *out, uint32_t field, const void *data, size_t size)
{
    pb_put_head(out, field, PB_BYTES, size);
    buf_append(out, data, size);
}

// For a `string` field: bytes that are not UTF-8 become '?'.
void pb_put_text(struct buf *out, uint32_t field, const void *text, size_t size);

// The same for a C string. Leaves out NULL and "".
void pb_put_string(struct buf *out, uint32_t field, const char *string);

// Opens a nested message or a packed array. Pass the result to pb_end() once its contents are appended.
static inline size_t pb_begin(struct buf *out, uint32_t field)
{
    pb_put_head(out, field, PB_BYTES, 0);
    return out->size;
}

void pb_end_long(struct buf *out, size_t begin);

static inline void pb_end(struct buf *out, size_t begin)
{
    if (LIKELY(out->size - begin < 0x80 && !out->failed))
        out->data[begin - 1] = (uint8_t)(out->size - begin);
    else
        pb_end_long(out, begin);
}

static inline uint64_t pb_zigzag(int64_t value)
{
    return (uint64_t)value << 1 ^ (uint64_t)(value >> 63);
}

static inline int64_t pb_unzigzag(uint64_t value)
{
    return (int64_t)(value >> 1 ^ -(value & 1));
}

// Decoding. Padded varints, fields in any order and explicit zeros are all accepted.
//
//     struct pb_reader reader = pb_read(bytes);
//     for (struct pb_field field; pb_next(&reader, &field);)
//         ...
//     if (reader.damaged)
//         ...

struct pb_reader {
    const uint8_t *next, *end;
    bool damaged;
};

// A field of an unexpected wire type reads as 0 or as no bytes, so callers need not check `type`.
struct pb_field {
    uint32_t number;
    enum pb_wire_type type;
    uint64_t value;
    struct bytes bytes;
};

static inline struct pb_reader pb_read(struct bytes bytes)
{
    return (struct pb_reader){ .next = bytes.data, .end = bytes.size ? bytes.data + bytes.size : bytes.data };
}

static inline bool pb_fail(struct pb_reader *reader)
{
    reader->damaged = true;
    reader->next = reader->end;
    return false;
}

// The next bare varint, as in a packed array. False at the end, and on damage.
static inline bool pb_next_varint(struct pb_reader *reader, uint64_t *value)
{
    if (reader->next == reader->end)
        return false;
    *value = *reader->next++;
    if (LIKELY(*value < 0x80))
        return true;
    *value &= 0x7f;
    for (unsigned shift = 7; shift < 64 && reader->next < reader->end; shift += 7) {
        uint8_t byte = *reader->next++;
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return pb_fail(reader);
}

static inline bool pb_next(struct pb_reader *reader, struct pb_field *field)
{
    uint64_t tag, size;
    if (!pb_next_varint(reader, &tag))
        return false;
    if (UNLIKELY(tag < 8 || tag > UINT32_MAX))
        return pb_fail(reader);
    *field = (struct pb_field){ .number = (uint32_t)(tag >> 3), .type = (enum pb_wire_type)(tag & 7) };
    if (field->type == PB_VARINT)
        return pb_next_varint(reader, &field->value) || pb_fail(reader);
    if (field->type == PB_BYTES) {
        if (!pb_next_varint(reader, &size) || size > (size_t)(reader->end - reader->next))
            return pb_fail(reader);
        field->bytes = (struct bytes){ reader->next, (size_t)size };
    } else {
        size = field->type == PB_FIXED64 ? 8 : field->type == PB_FIXED32 ? 4 : UINT64_MAX;
        if (size > (size_t)(reader->end - reader->next))
            return pb_fail(reader);
        memcpy(&field->value, reader->next, (size_t)size);
        field->value = le64toh(field->value);
    }
    reader->next += size;
    return true;
}

static inline double pb_field_double(const struct pb_field *field)
{
    double value = 0;
    if (field->type == PB_FIXED64)
        memcpy(&value, &field->value, sizeof value);
    return value;
}

// Puts the last field of each number below `count` at that index of zeroed `fields`. False on damage.
static inline bool pb_gather(struct bytes message, struct pb_field *fields, size_t count)
{
    struct pb_reader reader = pb_read(message);
    for (struct pb_field field; pb_next(&reader, &field);)
        if (field.number < count)
            fields[field.number] = field;
    return !reader.damaged;
}

// The same for the fields that we have added to a message: number 1000 goes to index 0.
static inline bool pb_gather_added(struct bytes message, struct pb_field *fields, size_t count)
{
    struct pb_reader reader = pb_read(message);
    for (struct pb_field field; pb_next(&reader, &field);)
        if (field.number - 1000 < count)
            fields[field.number - 1000] = field;
    return !reader.damaged;
}
