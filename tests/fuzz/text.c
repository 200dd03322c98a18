// What people type, and other small texts. The first line names the parser.
#include <sonde/inventory.h>

#include "common/escape.h"
#include "common/procfs.h"
#include "common/stack/perf_map.h"
#include "common/units.h"
#include "plugins/http/program/url.h"
#include "plugins/perf/record_args.h"
#include "plugins/support/cpu_list.h"
#include "plugins/timing/program/pattern.h"
#include "proto/address.h"
#include "proto/rule.h"
#include "proto/session_config.h"
#include "proto/sonded.pb-c.h"
#include "proto/textproto.h"
#include "server/store/names.h"
#include "tests/fuzz/host.h"
#include "tests/fuzz/mutate.h"

// `string` is the same text with a terminator.
struct parser {
    const char *name;
    void (*parse)(struct bytes text, const char *string);
};

// What has been printed reads back, and is then printed the same.
static void print_and_reread(const ProtobufCMessage *message)
{
    SCOPED(buf) first = { 0 };
    SCOPED(buf) second = { 0 };
    AUTO_PB(ProtobufCMessage) again = NULL;
    textproto_print(message, &first);
    REQUIRE(fuzz_accepts(textproto_parse(message->descriptor, "printed", buf_bytes(&first), NULL, &again)));
    textproto_print(again, &second);
    REQUIRE(strcmp(buf_string(&first), buf_string(&second)) == 0);
}

static void check_warning(void *context, const char *message)
{
    REQUIRE(*message);
}

static void parse_session(struct bytes text, const char *string)
{
    AUTO_PB(Pb__CreateSessionRequest) request = NULL;
    if (fuzz_accepts(session_config_parse("config", text, &(struct session_config_options){ check_warning }, &request)))
        print_and_reread(&request->base);
}

static void parse_server(struct bytes text, const char *string)
{
    AUTO_PB(Pb__ServerConfig) config = NULL;
    if (fuzz_accepts(textproto_parse(&pb__server_config__descriptor, "config", text,
                                     &(struct textproto_options){ .strict = true }, &config)))
        print_and_reread(&config->base);
}

static void parse_rules(struct bytes text, const char *string)
{
    SCOPED(rules) rules = { 0 };
    if (!fuzz_accepts(rules_parse("rules", text, &rules)))
        return;
    VEC_EACH(rule, &rules.all) {
        rule_matches(rule, "draw");
        fuzz_accepts(rule_require_trigger(rule));
        SCOPED(rule) again = { 0 };
        REQUIRE(fuzz_accepts(rule_parse("its own text", rule->text, &again)) && again.subject == rule->subject);
    }
}

static void parse_inventory(struct bytes text, const char *string)
{
    fuzz_write("inventory.json", text);
    SCOPED(buf) path = { 0 };
    buf_printf(&path, "%s/inventory.json", fuzz_folder());
    struct sonde_inventory *inventory = NULL;
    if (!fuzz_accepts(sonde_inventory_open(buf_string(&path), SONDE_INVENTORY_READ, &inventory)))
        return;
    const struct sonde_inventory_entry *entry;
    for (size_t i = 0; (entry = sonde_inventory_entry(inventory, i)); i++)
        REQUIRE(!strchr(entry->name, '/') && sonde_inventory_find(inventory, entry->name) == entry);
    sonde_inventory_destroy(inventory);
}

static void parse_record_args(struct bytes text, const char *string)
{
    struct fuzz_host host;
    fuzz_host_init(&host, "hiperf-plugin");
    Pb__HiperfPluginConfig hiperf = PB__HIPERF_PLUGIN_CONFIG__INIT;
    hiperf.record_args = (char *)string;
    AUTO_PB(Pb__PerfConfig) config = NULL;
    fuzz_accepts(record_args_translate(&host.table, &hiperf, &config));
}

static void parse_flag(struct bytes text, const char *string)
{
    uint64_t number;
    if (fuzz_accepts(units_parse_count(string, 0, UINT64_MAX, &number)))
        units_count(number);
    if (fuzz_accepts(units_parse_duration(string, &number)))
        units_duration(number);
    if (fuzz_accepts(units_parse_size(string, &number)))
        units_size(number);
    struct host_port where;
    struct socket_address address;
    if (fuzz_accepts(host_port_parse(string, DEFAULT_PORT, &where)) && socket_address_from_numeric(&where, &address))
        socket_address_text(&address);
    SCOPED(cpu_list) cpus = { 0 };
    cpu_list_parse(text, &cpus);
}

static void parse_recording_name(struct bytes text, const char *string)
{
    uint32_t part;
    file_name_parse("a", string, &part);
    REQUIRE(fuzz_accepts(recording_name_check(recording_name_from_path(string).text)));
    if (fuzz_accepts(recording_name_check(string)))
        REQUIRE(!strchr(string, '/') && fuzz_accepts(recording_name_check(recording_name_numbered(string, 12).text)));
}

static void parse_symbols(struct bytes text, const char *string)
{
    SCOPED(symbol_table) table = { 0 };
    SCOPED(perf_map) map = { 0 };
    REQUIRE(symbol_table_read_kallsyms(&table, text) && perf_map_read(&map, text) <= text.size);
    for (uint64_t address = 1; address; address <<= 4) {
        symbol_table_find(&table, address);
        perf_map_find(&map, address);
    }
}

static void parse_mangled(struct bytes text, const char *string)
{
    char name[40];
    if (pattern_plain_name(string, name, sizeof name))
        pattern_matches(name, string);
}

static void parse_url(struct bytes text, const char *string)
{
    char redacted[HTTP_MAX_URL];
    url_may_be_http(text);
    for (uint8_t keeps = 0; keeps < 4; keeps++)
        REQUIRE(url_redact(redacted, text, &(struct http_config){ keeps & 1, keeps >> 1 }) <= sizeof redacted);
}

static void escape(struct bytes text, const char *string)
{
    SCOPED(buf) out = { 0 };
    json_append_text(&out, text);
    xml_append_text(&out, string);
    text_append_printable(&out, text.data, text.size);
    REQUIRE(strlen(buf_string(&out)) == out.size && text_is_utf8(buf_string(&out)) && !strchr(buf_string(&out), '\33'));
    csv_append_text(&out, text);
}

static void dispatch(const struct parser *parser, struct bytes input)
{
    struct bytes name = { 0 };
    proc_next_line(&input, &name);
    AUTO_FREE char *string = strndup(input.size ? (const char *)input.data : "", input.size);
    for (; parser->name; parser++)
        if (bytes_equal_string(name, parser->name))
            parser->parse(input, string);
}

static void run_config(struct bytes input)
{
    static const struct parser parsers[] = {
        { "inventory", parse_inventory },
        { "rules", parse_rules },
        { "server", parse_server },
        { "session", parse_session },
        { NULL },
    };
    dispatch(parsers, input);
}

static void run_text(struct bytes input)
{
    static const struct parser parsers[] = {
        { "escape", escape },
        { "flag", parse_flag },
        { "mangled", parse_mangled },
        { "name", parse_recording_name },
        { "record_args", parse_record_args },
        { "symbols", parse_symbols },
        { "url", parse_url },
        { NULL },
    };
    dispatch(parsers, input);
}

const struct fuzz_target config_target = { "config", run_config, mutate_text };
const struct fuzz_target text_target = { "text", run_text, mutate_text };
