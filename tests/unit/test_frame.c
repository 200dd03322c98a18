#include "common/text.h"
#include "proto/frame.h"
#include "tests/unit/unit.h"

#define LITERAL(text) ((struct bytes){ (const uint8_t *)(text), sizeof(text) - 1 })

static const struct frame_rules plain = { .limit = 4096 }, with_zstd = { .limit = 4096, .zstd = true };
static const uint8_t zeros[8192];

static void a_frame_has_the_documented_bytes(void **state)
{
    SCOPED(frame_codec) codec = { 0 };
    struct bytes frame, wanted = LITERAL("\0\0\0\0\x10\x08\x07\x12\x02Hi\x1a\x01x\x20\x05\x2a\x01?\x30\x01");
    struct envelope envelope = { 7, LITERAL("Hi"), LITERAL("x"), 5, LITERAL("?"), true };
    assert_ok(frame_encode(&codec, &envelope, true, &frame));
    assert_int_equal(frame.size, wanted.size);
    assert_memory_equal(frame.data, wanted.data, wanted.size);

    size_t size;
    assert_ok(frame_decode(&codec, plain, wanted, &envelope, &size));
    assert_true(size == wanted.size && envelope.call_id == 7 && envelope.status == 5 && envelope.end);
    assert_true(bytes_equal_string(envelope.method, "Hi") && bytes_equal_string(envelope.body, "x") &&
                bytes_equal_string(envelope.error, "?"));
}

static void a_frame_is_decoded_only_once_it_is_whole(void **state)
{
    for (int zstd = 0; zstd < 2; zstd++) {
        SCOPED(frame_codec) codec = { 0 };
        struct envelope envelope = { .call_id = 1, .body = { zeros, 1000 } };
        struct bytes frame;
        assert_ok(frame_encode(&codec, &envelope, zstd, &frame));
        assert_true(frame.data[0] == zstd && (frame.size < 100) == zstd);
        envelope = (struct envelope){ 0 };
        for (size_t given = 0, size; given <= frame.size; given++) {
            assert_ok(frame_decode(&codec, with_zstd, (struct bytes){ frame.data, given }, &envelope, &size));
            assert_int_equal(size, given == frame.size ? given : 0);
        }
        assert_int_equal(envelope.body.size, 1000);
        assert_memory_equal(envelope.body.data, zeros, 1000);
    }
}

static void unknown_fields_are_skipped(void **state)
{
    SCOPED(frame_codec) codec = { 0 };
    struct envelope envelope;
    size_t size;
    assert_ok(frame_decode(&codec, plain, LITERAL("\0\0\0\0\x04\x78\x01\x08\x09next"), &envelope, &size));
    assert_true(size == 9 && envelope.call_id == 9);
}

static void bad_frames_are_refused_as_early_as_can_be(void **state)
{
    SCOPED(frame_codec) codec = { 0 };
    struct envelope envelope = { .body = { zeros, sizeof zeros } };
    struct bytes large;
    size_t size;
    assert_ok(frame_encode(&codec, &envelope, true, &large));
    assert_fails(frame_decode(&codec, with_zstd, large, &envelope, &size), "over the limit");
    assert_fails(frame_decode(&codec, plain, large, &envelope, &size), "no Hello has asked");
    assert_fails(frame_decode(&codec, plain, LITERAL("G"), &envelope, &size), "not Sonde's protocol");
    assert_fails(frame_decode(&codec, plain, LITERAL("\0\0\0\x10\x01"), &envelope, &size), "over the limit");
    assert_fails(frame_decode(&codec, plain, LITERAL("\0\0\0\0\x02\x1a\x05"), &envelope, &size), "Envelope");
    assert_fails(frame_decode(&codec, with_zstd, LITERAL("\1\0\0\0\x02zz"), &envelope, &size), "damaged");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_frame_has_the_documented_bytes),
        cmocka_unit_test(a_frame_is_decoded_only_once_it_is_whole),
        cmocka_unit_test(unknown_fields_are_skipped),
        cmocka_unit_test(bad_frames_are_refused_as_early_as_can_be),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
