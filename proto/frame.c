#include "proto/frame.h"

#include "common/units.h"
#include "proto/pb.h"

enum {
    FLAG_PLAIN = 0,
    FLAG_ZSTD = 1,
    HEAD_SIZE = 5
};
enum {
    FIELD_CALL_ID = 1,
    FIELD_METHOD,
    FIELD_BODY,
    FIELD_STATUS,
    FIELD_ERROR,
    FIELD_END
};

enum {
    ZSTD_LEVEL = 1,         // The device's processor is scarcer than the last few percent.
    WORTH_COMPRESSING = 192 // Bytes.
};

void frame_codec_deinit(struct frame_codec *codec)
{
    ZSTD_freeCCtx(codec->compressor);
    ZSTD_freeDCtx(codec->decompressor);
    buf_deinit(&codec->plain);
    buf_deinit(&codec->compressed);
    buf_deinit(&codec->decompressed);
    *codec = (struct frame_codec){ 0 };
}

static struct bytes seal(struct buf *frame, uint8_t flag)
{
    uint32_t length = htobe32((uint32_t)(frame->size - HEAD_SIZE));
    frame->data[0] = flag;
    memcpy(frame->data + 1, &length, sizeof length);
    return buf_bytes(frame);
}

// False if the plain frame has to do.
static bool compress(struct frame_codec *codec)
{
    size_t size = codec->plain.size - HEAD_SIZE;
    if (size < WORTH_COMPRESSING)
        return false;
    if (!codec->compressor)
        codec->compressor = ZSTD_createCCtx();
    buf_clear(&codec->compressed);
    uint8_t *to = buf_reserve(&codec->compressed, HEAD_SIZE + size);
    if (!codec->compressor || !to)
        return false;
    size_t result =
        ZSTD_compressCCtx(codec->compressor, to + HEAD_SIZE, size - 1, codec->plain.data + HEAD_SIZE, size, ZSTD_LEVEL);
    if (ZSTD_isError(result))
        return false;
    codec->compressed.size = HEAD_SIZE + result;
    return true;
}

struct sonde_error *frame_encode(struct frame_codec *codec, const struct envelope *envelope, bool zstd,
                                 struct bytes *frame)
{
    struct buf *out = &codec->plain;
    buf_clear(out);
    buf_append(out, (uint8_t[HEAD_SIZE]){ 0 }, HEAD_SIZE);
    pb_put_uint(out, FIELD_CALL_ID, envelope->call_id);
    if (envelope->method.size)
        pb_put_text(out, FIELD_METHOD, envelope->method.data, envelope->method.size);
    if (envelope->body.size)
        pb_put_bytes(out, FIELD_BODY, envelope->body.data, envelope->body.size);
    pb_put_uint(out, FIELD_STATUS, envelope->status);
    if (envelope->error.size)
        pb_put_text(out, FIELD_ERROR, envelope->error.data, envelope->error.size);
    pb_put_uint(out, FIELD_END, envelope->end);
    if (out->failed)
        return sonde_error_no_memory();
    *frame = zstd && compress(codec) ? seal(&codec->compressed, FLAG_ZSTD) : seal(out, FLAG_PLAIN);
    return NULL;
}

static struct sonde_error *too_large(uint64_t size, size_t limit)
{
    return sonde_error_create(SONDE_RESOURCE_EXHAUSTED, "a frame of %s bytes is over the limit of %s",
                              units_count(size).text, units_size(limit).text);
}

static struct sonde_error *decompress(struct frame_codec *codec, size_t limit, struct bytes *contents)
{
    unsigned long long size = ZSTD_getFrameContentSize(contents->data, contents->size);
    if (size == ZSTD_CONTENTSIZE_UNKNOWN || size == ZSTD_CONTENTSIZE_ERROR)
        size = limit;
    if (size > limit)
        return too_large(size, limit);
    if (!codec->decompressor)
        codec->decompressor = ZSTD_createDCtx();
    buf_clear(&codec->decompressed);
    uint8_t *to = buf_reserve(&codec->decompressed, (size_t)size);
    if (!codec->decompressor || !to)
        return sonde_error_no_memory();
    size_t result = ZSTD_decompressDCtx(codec->decompressor, to, (size_t)size, contents->data, contents->size);
    if (ZSTD_isError(result))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "a compressed frame is damaged, or holds more than %s: %s",
                                  units_size(limit).text, ZSTD_getErrorName(result));
    *contents = (struct bytes){ to, result };
    return NULL;
}

static bool decode_envelope(struct bytes contents, struct envelope *envelope)
{
    *envelope = (struct envelope){ 0 };
    struct pb_reader reader = pb_read(contents);
    for (struct pb_field field; pb_next(&reader, &field);) {
        if (field.number == FIELD_CALL_ID)
            envelope->call_id = (uint32_t)field.value;
        else if (field.number == FIELD_METHOD)
            envelope->method = field.bytes;
        else if (field.number == FIELD_BODY)
            envelope->body = field.bytes;
        else if (field.number == FIELD_STATUS)
            envelope->status = (uint32_t)field.value;
        else if (field.number == FIELD_ERROR)
            envelope->error = field.bytes;
        else if (field.number == FIELD_END)
            envelope->end = field.value != 0;
    }
    return !reader.damaged;
}

struct sonde_error *frame_decode(struct frame_codec *codec, struct frame_rules rules, struct bytes input,
                                 struct envelope *envelope, size_t *size)
{
    *size = 0;
    if (input.size && input.data[0] > FLAG_ZSTD)
        return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                  "this is not Sonde's protocol: a frame starts with the byte 0 or 1, not 0x%02x",
                                  input.data[0]);
    if (input.size < HEAD_SIZE)
        return NULL;
    bool compressed = input.data[0] == FLAG_ZSTD;
    if (compressed && !rules.zstd)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "a frame is compressed, but no Hello has asked for zstd");
    uint32_t length;
    memcpy(&length, input.data + 1, sizeof length);
    length = be32toh(length);
    if (length > rules.limit)
        return too_large(length, rules.limit);
    if (input.size - HEAD_SIZE < length)
        return NULL;
    struct bytes contents = { input.data + HEAD_SIZE, length };
    if (compressed)
        TRY(decompress(codec, rules.limit, &contents));
    if (!decode_envelope(contents, envelope))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "a frame does not hold a protobuf Envelope");
    *size = HEAD_SIZE + length;
    return NULL;
}
