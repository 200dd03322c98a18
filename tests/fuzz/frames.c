// A stream of frames, as the server reads requests and as a client reads responses.
#include "proto/frame.h"
#include "proto/record.h"
#include "tests/fuzz/fuzz.h"

static bool same(struct bytes a, struct bytes b)
{
    return a.size == b.size && (!a.size || memcmp(a.data, b.data, a.size) == 0);
}

static void send_again(const struct envelope *envelope, bool zstd)
{
    static struct frame_codec codec;
    struct bytes frame;
    struct envelope again;
    size_t size;
    REQUIRE(fuzz_accepts(frame_encode(&codec, envelope, zstd, &frame)));
    REQUIRE(fuzz_accepts(frame_decode(&codec, (struct frame_rules){ FRAME_MAX_RESPONSE, zstd }, frame, &again, &size)));
    REQUIRE(size == frame.size && again.call_id == envelope->call_id && again.status == envelope->status &&
            again.end == envelope->end && same(again.body, envelope->body));
}

static void read_record(struct bytes encoded)
{
    struct record record, again;
    SCOPED(buf) copy = { 0 };
    if (!record_decode(encoded, &record))
        return;
    record_encode(&record, &copy);
    REQUIRE(record_decode(buf_bytes(&copy), &again) && same(again.payload, record.payload) &&
            again.sequence == record.sequence && again.event_total == record.event_total);
}

static void run(struct bytes input)
{
    static struct frame_codec codec; // All connections share one, also after an error.
    struct frame_rules rules = { FRAME_MAX_REQUEST, .zstd = input.size % 8 };
    struct envelope envelope;
    for (size_t size; fuzz_accepts(frame_decode(&codec, rules, input, &envelope, &size)) && size;) {
        REQUIRE(size <= input.size && envelope.body.size <= rules.limit);
        fuzz_take(&input, size);
        send_again(&envelope, rules.zstd);
        read_record(envelope.body);
    }
}

const struct fuzz_target frames_target = { "frames", run };
