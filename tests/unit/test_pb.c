// The hand-written encoder and decoder, against protobuf-c.
#include "common/text.h"
#include "proto/cpu.pb-c.h"
#include "proto/message.h"
#include "proto/pb.h"
#include "proto/record.h"
#include "proto/service.pb-c.h"
#include "tests/unit/unit.h"

static void encoder_writes_the_bytes_of_protobuf_c(void **state)
{
    static char name[20000];
    const size_t sizes[] = { 0, 1, 113, 114, 115, 116, 127, 128, 16383, 16384 };
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        memset(name, 'x', sizes[i]);
        name[sizes[i]] = '\0';
        Pb__ThreadInfo thread = PB__THREAD_INFO__INIT;
        thread.tid = -7;
        thread.thread_name = name;
        Pb__CpuData data = PB__CPU_DATA__INIT;
        data.n_thread_info = 1;
        data.thread_info = (Pb__ThreadInfo *[]){ &thread };
        data.total_load = 12.5;
        SCOPED(buf) theirs = { 0 };
        message_pack(&data.base, &theirs);

        SCOPED(buf) ours = { 0 };
        size_t nested = pb_begin(&ours, 2);
        pb_put_int(&ours, 1, -7);
        pb_put_string(&ours, 2, name);
        pb_end(&ours, nested);
        pb_put_uint(&ours, 3, 0);
        pb_put_double(&ours, 6, 12.5);
        assert_int_equal(ours.size, theirs.size);
        assert_memory_equal(ours.data, theirs.data, ours.size);
    }
}

static void record_matches_its_schema(void **state)
{
    const struct record record = {
        .name = bytes_of_string("cpu-plugin"),
        .payload = bytes_of_string("abc"),
        .clock_id = 7,
        .stamp = 5000000006,
        .sample_interval = 8,
        .sequence = 9,
        .definition = 10,
        .event_count = 11,
        .event_total = 12,
        .generation = 13,
        .boottime = 14,
        .watermark = UINT64_MAX,
    };
    SCOPED(buf) encoded = { 0 };
    record_encode(&record, &encoded);
    AUTO_PB(Pb__ProfilerPluginData) data = NULL;
    assert_ok(message_unpack(&pb__profiler_plugin_data__descriptor, buf_bytes(&encoded), &data));
    const uint64_t numbers[] = { data->tv_sec,     data->tv_nsec,    data->clock_id,    data->sample_interval,
                                 data->sequence,   data->definition, data->event_count, data->event_total,
                                 data->generation, data->boottime };
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        assert_int_equal(numbers[i], 5 + i);

    SCOPED(buf) theirs = { 0 };
    SCOPED(buf) again = { 0 };
    struct record decoded;
    message_pack(&data->base, &theirs);
    assert_true(record_decode(buf_bytes(&theirs), &decoded));
    record_encode(&decoded, &again);
    assert_int_equal(again.size, encoded.size);
    assert_memory_equal(again.data, encoded.data, encoded.size);
}

static void decoder_accepts_padded_lengths(void **state)
{
    const uint8_t padded[] = { 0x0a, 0x82, 0x80, 0x80, 0x00, 'h', 'i' };
    struct record record;
    assert_true(record_decode((struct bytes){ padded, sizeof padded }, &record));
    assert_true(bytes_equal_string(record.name, "hi"));
}

static void decoder_refuses_damage(void **state)
{
    const char *const cases[] = {
        "\x0a\x05hi",
        "\x08",
        "\x08\x80",
        "\x09\x01\x02",
        "\x0b",
        "\x01",
        "\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
    };
    struct record record;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_false(record_decode(bytes_of_string(cases[i]), &record));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(encoder_writes_the_bytes_of_protobuf_c),
        cmocka_unit_test(record_matches_its_schema),
        cmocka_unit_test(decoder_accepts_padded_lengths),
        cmocka_unit_test(decoder_refuses_damage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
