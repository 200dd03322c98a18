// The frames of the wire: a flag byte, a big-endian length and an Envelope. docs/protocol.md defines them.
#pragma once

#include <zstd.h>

#include "common/buf.h"
#include "common/error.h"

// The largest Envelope, also after decompression, that a server and a client accept.
#define FRAME_MAX_REQUEST MIB
#define FRAME_MAX_RESPONSE (8 * MIB)

// The fields are those of sonde.proto.
struct envelope {
    uint32_t call_id;
    struct bytes method;
    struct bytes body;
    uint32_t status;
    struct bytes error;
    bool end;
};

// Working memory, which any number of connections on one thread can share. Zero is valid.
struct frame_codec {
    ZSTD_CCtx *compressor;
    ZSTD_DCtx *decompressor;
    struct buf plain, compressed, decompressed;
};

void frame_codec_deinit(struct frame_codec *codec);

// `frame` is valid until the next frame_encode(). With `zstd` it is compressed if that makes it smaller.
struct sonde_error *frame_encode(struct frame_codec *codec, const struct envelope *envelope, bool zstd,
                                 struct bytes *frame);

struct frame_rules {
    size_t limit;
    bool zstd; // Compressed frames have been agreed on.
};

// Decodes the frame that `input` starts with, and sets `size` to its size, or to 0 if more bytes are needed.
// The envelope is valid as long as `input`, and until the next frame_decode(). After an error the stream is unusable.
struct sonde_error *frame_decode(struct frame_codec *codec, struct frame_rules rules, struct bytes input,
                                 struct envelope *envelope, size_t *size);
