#include "common/text.h"
#include "proto/cpu.pb-c.h"
#include "proto/memory.pb-c.h"
#include "proto/session_config.h"
#include "proto/textproto.h"
#include "tests/unit/unit.h"

static const ProtobufCMessageDescriptor *const request_type = &pb__create_session_request__descriptor;

static void collect(void *context, const char *message)
{
    buf_printf(context, "%s\n", message);
}

static void assert_reads_as(const ProtobufCMessageDescriptor *type, struct bytes text, const char *expected)
{
    AUTO_PB(ProtobufCMessage) message = NULL;
    SCOPED(buf) printed = { 0 };
    assert_ok(textproto_parse(type, "f", text, NULL, &message));
    textproto_print(message, &printed);
    assert_string_equal(buf_string(&printed), expected);
}

static void printing_and_parsing_are_inverses(void **state)
{
    const char *text = "session_config {\n  buffers {\n    pages: 4294967295\n    policy: FLATTEN\n  }\n"
                       "  buffers {\n  }\n  split_file: true\n  name: \"é \\\"q\\\" \\\\ \\x1b\\n\"\n}\n"
                       "plugin_configs {\n  config_data: \"\\x00\\xffa\"\n}\n"
                       "target {\n  pids: -2147483648\n  pids: 0\n}\ntoken: 18446744073709551615\n";
    assert_reads_as(request_type, bytes_of_string(text), text);
    text = "process_num: -9223372036854775808\nuser_load: 0.1\nsys_load: -inf\ntotal_load: 0.30000000000000004\n";
    assert_reads_as(&pb__cpu_data__descriptor, bytes_of_string(text), text);
}

static void every_standard_spelling_is_read(void **state)
{
    assert_reads_as(request_type,
                    bytes_of_string("session_config: < session_mode: 1; name: 'a' \"\\101\\u00e9#}\", buffers [{}] >"
                                    "target { pids: [0x10, 2] pids: [] wait: True } # } comment"),
                    "session_config {\n  buffers {\n  }\n  session_mode: ONLINE\n  name: \"aAé#}\"\n}\n"
                    "target {\n  pids: 16\n  pids: 2\n  wait: true\n}\n");
}

static void what_editors_and_browsers_add_is_read(void **state)
{
    static const char *const texts[] = { "\xef\xbb\xbf# c\r\n\tpid:\t7\r\n", "# c\rpid: 7\r", "\u00a0pid:\u00a07" };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_reads_as(&pb__cpu_config__descriptor, bytes_of_string(texts[i]), "pid: 7\n");
    static const uint16_t wide[] = u"\ufeffname: \"é😀\"";
    assert_reads_as(&pb__profiler_session_config__descriptor, (struct bytes){ (const uint8_t *)wide, sizeof wide - 2 },
                    "name: \"é😀\"\n");
}

static void mistakes_are_placed_and_explained(void **state)
{
    static const char *const cases[][2] = {
        { "\r\n\trequest_id: -1", "f:2:14: -1 is out of range; 'request_id' takes 0 to 4294967295" },
        { "token: 18446744073709551616", "out of range" },
        { "target { held_pid: 2147483648 }", "takes -2147483648 to 2147483647" },
        { "request_id: 1.5", "takes a whole number, not '1.5'" },
        { "request_id: \"1\"", "not the string \"1\"" },
        { "request_id: 1,000", "f:1:15: expected the name of a field, not '000'" },
        { "request_id: 1\nrequest_id: 2", "f:2:1: 'request_id' takes one value, and has one from line 1" },
        { "request_id:\ntoken: 2", "f:1:1: 'request_id' has no value" },
        { "request_id = 1", "write 'name: value'" },
        { "request_id 1", "write 'request_id: VALUE'" },
        { "session_config { session_mode: ONLIN }",
          "f:1:32: 'session_mode' has no value 'ONLIN'; the nearest is 'ONLINE'" },
        { "session_config { split_file: yes }", "true or false" },
        { "session_config { name: “a” }", "typographic quotes" },
        { "session_config { name: \"é\\q\" }", "f:1:26: this is not a valid escape" },
        { "session_config { name: \"\xe9\" }", "takes UTF-8" },
        { "session_config { name: \"a\n\" }", "f:1:24: this string has no closing quote" },
        { "session_config { buffers { }", "f:1:16: the block 'session_config' is never closed" },
        { "}", "expected the name of a field, not '}'" },
        { "# only a note\n", "f:1:1: the config is empty" },
        { "// note", "a comment starts with '#'" },
        { "{ \"request_id\": 1 }", "looks like JSON" },
        { "plugin_configs { }", "names no plugin" },
        { "plugin_configs { plugin_nam: 'a' }", "f:1:18: a plugin has no field 'plugin_nam'" },
        { "plugin_configs { name: cpu-plugin }", "in quotes" },
        { "plugin_configs { name: 'cpu-plugn' }",
          "f:1:24: the device has no plugin 'cpu-plugn'; the nearest is 'cpu-plugin'" },
        { "plugin_configs { name: 'other' }\nplugin_configs { name: 'other' }", "already has a block, on line 1" },
        { "plugin_configs { name: 'cpu-plugin'\nconfig_data { pid: x } }", "f:2:20: 'pid' takes a whole number" },
    };
    struct session_config_options options = { .plugin_names = (const char *[]){ "other", "cpu-plugin", NULL } };
    Pb__CreateSessionRequest *request = NULL;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(session_config_parse("f", bytes_of_string(cases[i][0]), &options, &request), cases[i][1]);
    assert_null(request);
}

static void nesting_is_bounded(void **state)
{
    SCOPED(buf) text = { 0 };
    for (int i = 0; i < 100000; i++)
        buf_append_string(&text, "a{");
    void *message = NULL;
    assert_fails(textproto_parse(request_type, "f", buf_bytes(&text), NULL, &message), "nested more than");
}

static void unknown_fields_warn_or_fail_when_strict(void **state)
{
    SCOPED(buf) warnings = { 0 };
    struct textproto_options options = { .warn = collect, .context = &warnings };
    struct bytes text = bytes_of_string("pdi { a: [1] }\npid: 010");
    AUTO_PB(Pb__CpuConfig) config = NULL;
    assert_ok(textproto_parse(&pb__cpu_config__descriptor, "f", text, &options, &config));
    assert_int_equal(config->pid, 8);
    assert_string_equal(buf_string(&warnings), "f:1:1: CpuConfig has no field 'pdi'; the nearest is 'pid'\n"
                                               "f:2:6: 010 is octal for 8; remove the leading zeros\n");
    options.strict = true;
    assert_fails(textproto_parse(&pb__cpu_config__descriptor, "f", text, &options, &config), "no field 'pdi'");
}

static const char session[] =
    "request_id: 9\n"
    "plugin_configs { config_data: { pid: [3, 4] } plugin_name: \"memory-plugin\" }\n"
    "plugin_configs { name: 'ours' config_data { a: 1 # note\n b: ['x}', 'y'] c { d: E } } }\n"
    "plugin_configs { plugin_name: 'cpu-plugin' config_data: '\\010\\007' }\n";

static void config_data_is_encoded_or_passed_on(void **state)
{
    AUTO_PB(Pb__CreateSessionRequest) request = NULL;
    assert_ok(session_config_parse("f", bytes_of_string(session), NULL, &request));
    assert_int_equal(request->request_id, 1);
    assert_int_equal(request->n_plugin_configs, 3);
    Pb__ProfilerPluginConfig **plugins = request->plugin_configs;

    AUTO_PB(Pb__MemoryConfig) memory = NULL;
    assert_string_equal(plugins[0]->name, "memory-plugin");
    assert_ok(message_unpack(&pb__memory_config__descriptor, bytes_of_binary(plugins[0]->config_data), &memory));
    assert_int_equal(memory->n_pid, 2);
    assert_int_equal(memory->pid[1], 4);
    assert_true(
        bytes_equal_string(bytes_of_binary(plugins[1]->config_data), "a: 1\nb: \"x}\"\nb: \"y\"\nc {\nd: E\n}\n"));
    assert_true(bytes_equal_string(bytes_of_binary(plugins[2]->config_data), "\010\007"));
}

static void a_config_cut_anywhere_is_read_or_refused_with_a_place(void **state)
{
    for (size_t size = 0; size < sizeof session; size++) {
        AUTO_FREE uint8_t *copy = memcpy(malloc(size + !size), session, size);
        AUTO_PB(Pb__CreateSessionRequest) request = NULL;
        AUTO(sonde_error) err = session_config_parse("f", (struct bytes){ copy, size }, NULL, &request);
        assert_true(err ? strncmp(err->message, "f:", 2) == 0 : request != NULL);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(printing_and_parsing_are_inverses),
        cmocka_unit_test(every_standard_spelling_is_read),
        cmocka_unit_test(what_editors_and_browsers_add_is_read),
        cmocka_unit_test(mistakes_are_placed_and_explained),
        cmocka_unit_test(nesting_is_bounded),
        cmocka_unit_test(unknown_fields_warn_or_fail_when_strict),
        cmocka_unit_test(config_data_is_encoded_or_passed_on),
        cmocka_unit_test(a_config_cut_anywhere_is_read_or_refused_with_a_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
