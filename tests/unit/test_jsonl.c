// What a device may send and ours does not. tests/e2e/test_jsonl.py has the rest.
#include <sonde/jsonl.h>

#include "client/analysis/input/json.h"
#include "common/text.h"
#include "proto/message.h"
#include "proto/plugin_schemas.h"
#include "proto/record.h"
#include "proto/textproto.h"
#include "tests/unit/unit.h"

#define DEFINITIONS                                                                                                    \
    "definitions { strings { first_id: 1 texts: '_Z1fi' } modules { id: 1 path: '/a' } threads { id: 1 tid: 7 }"       \
    "  frames { first_id: 1 modules: 1 addresses: 16 names: 1 offsets: 0 }"                                            \
    "  stacks { first_id: 16 caller_distances: 15 frames: 1 } }"
#define SAMPLES "samples { time_deltas: 5 threads: 1 stacks: 16 cpus: 0 weight_deltas: 1 }"
#define FRAME "{\"function\":\"f(int)\",\"module\":\"/a\",\"address\":\"0x10\"}"

static const struct {
    const char *source, *payload, *expected;
} cases[] = {
    { "perf-plugin", DEFINITIONS SAMPLES, FRAME },
    { "calls-plugin", DEFINITIONS "batches { thread: 1 events: '\\005\\001\\000\\011\\002\\003x\\003' }", FRAME },
    { "nativehook",
      "events { file_path { id: 1 name: '/a' } } events { maps_info { pid: 1 start: 32 end: 64 file_path_id: 1 } }"
      "events { symbol_tab { file_path_id: 1 sym_entry_size: 16 str_table: '_Z1fi'"
      "  sym_table: '\\0\\0\\0\\0\\010\\0\\0\\0\\040\\0\\0\\0\\002\\0\\0\\0' } }"
      "events { stack_map { id: 2 pid: 1 ip: 48 } } events { alloc_event { stack_id: 2 } }",
      FRAME },
    { "ftrace-plugin",
      "tracepoints { id: 1 name: 'a/b' fields { name: 'k\"' kind: ARRAY } fields { name: 'b' kind: BYTES } }"
      "ftrace_cpu_detail { event { tracepoint { id: 1 arrays { numbers: -1 } blobs: 'A' } } }",
      "\"fields\":{\"k\\\"\":[\"-1\"],\"b\":\"41\"}" },
    { "cpu-plugin", "total_load: inf process_num: 3", "\"total_load\":null" },
};

static void collect(void *context, const char *line, size_t size)
{
    struct json json = { { (const uint8_t *)line, size } };
    assert_int_equal(json_value(&json).size, size - 1);
    assert_int_equal(json.failure, JSON_FINE);
    assert_ptr_equal(memchr(line, '\n', size), line + size - 1);
    buf_append(context, line, size);
}

static void encode(const char *source, const char *text, struct buf *payload)
{
    AUTO_PB(ProtobufCMessage) message = NULL;
    assert_ok(textproto_parse(plugin_payload_schema(source), source, bytes_of_string(text), NULL, &message));
    buf_clear(payload);
    message_pack(message, payload);
}

static void add(struct sonde_jsonl *jsonl, const char *source, uint32_t generation, const struct buf *payload)
{
    SCOPED(buf) encoded = { 0 };
    record_encode(
        &(struct record){ bytes_of_string(source), buf_bytes(payload), .sequence = 1, .generation = generation },
        &encoded);
    assert_ok(sonde_jsonl_add_record(jsonl, encoded.data, encoded.size));
}

static void translate(const char *source, const struct buf *payload, struct buf *lines)
{
    struct sonde_jsonl *jsonl;
    buf_clear(lines);
    assert_ok(sonde_jsonl_create(collect, lines, &jsonl));
    add(jsonl, source, 0, payload);
    sonde_jsonl_destroy(jsonl);
}

static void any_flipped_bit_still_gives_json(void **state)
{
    SCOPED(buf) payload = { 0 };
    SCOPED(buf) lines = { 0 };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        encode(cases[i].source, cases[i].payload, &payload);
        translate(cases[i].source, &payload, &lines);
        assert_non_null(strstr(buf_string(&lines), cases[i].expected));
        assert_null(strstr(buf_string(&lines), "damaged"));
        for (size_t bit = 0; bit < 8 * payload.size; bit++) {
            payload.data[bit / 8] ^= 1 << bit % 8;
            translate(cases[i].source, &payload, &lines);
            payload.data[bit / 8] ^= 1 << bit % 8;
        }
    }
}

static void definitions_last_for_their_generation(void **state)
{
    SCOPED(buf) payload = { 0 };
    SCOPED(buf) lines = { 0 };
    struct sonde_jsonl *jsonl;
    assert_ok(sonde_jsonl_create(collect, &lines, &jsonl));
    encode("perf-plugin", DEFINITIONS, &payload);
    add(jsonl, "perf-plugin", 1, &payload);
    encode("perf-plugin", SAMPLES, &payload);
    add(jsonl, "perf-plugin", 1, &payload);
    assert_non_null(strstr(buf_string(&lines), FRAME));
    buf_clear(&lines);
    add(jsonl, "perf-plugin", 2, &payload);
    assert_non_null(strstr(buf_string(&lines), "\"kind\":\"damaged\""));
    sonde_jsonl_destroy(jsonl);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_flipped_bit_still_gives_json),
        cmocka_unit_test(definitions_last_for_their_generation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
