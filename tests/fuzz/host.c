#include "tests/fuzz/host.h"

#include "proto/pb.h"
#include "proto/plugin_schemas.h"
#include "proto/record.h"
#include "proto/textproto.h"

static const struct fuzz_host *own(const struct sonde_host *host)
{
    return CONTAINER_OF(host, struct fuzz_host, table);
}

// protobuf-c takes any bytes for a string, but other libraries refuse the whole message.
static void check_strings(const ProtobufCMessageDescriptor *schema, struct bytes message)
{
    struct pb_reader reader = pb_read(message);
    for (struct pb_field field; pb_next(&reader, &field);) {
        const ProtobufCFieldDescriptor *known = protobuf_c_message_descriptor_get_field(schema, field.number);
        REQUIRE(known);
        if (known->type == PROTOBUF_C_TYPE_MESSAGE)
            check_strings(known->descriptor, field.bytes);
        for (uint32_t code_point; known->type == PROTOBUF_C_TYPE_STRING && field.bytes.size;) {
            size_t size = text_decode_utf8(field.bytes.data, field.bytes.size, &code_point);
            REQUIRE(size);
            fuzz_take(&field.bytes, size);
        }
    }
    REQUIRE(!reader.damaged);
}

static void emit(const struct sonde_host *host, const void *payload, size_t size, uint32_t events)
{
    REQUIRE(size <= RECORD_MAX_PAYLOAD);
    check_strings(plugin_payload_schema(own(host)->plugin_name), (struct bytes){ payload, size });
}

static bool define(const struct sonde_host *host, const void *payload, size_t size)
{
    emit(host, payload, size, 0);
    return true;
}

static bool renew(const struct sonde_host *host)
{
    return own(host)->renews;
}

static void ignore_number(const struct sonde_host *host, uint64_t number)
{
}

static size_t room(const struct sonde_host *host)
{
    return RECORD_MAX_PAYLOAD;
}

static void trigger(const struct sonde_host *host, const char *reason)
{
}

static void trigger_since(const struct sonde_host *host, const char *reason, uint64_t since)
{
}

static bool is_flight_recorder(const struct sonde_host *host)
{
    return own(host)->is_flight_recorder;
}

static const char *trigger_rule(const struct sonde_host *host, size_t index)
{
    static const char *const rules[] = { "duration * < 1ms", "duration a < 1s in thread 7", "counter * < 5",
                                         "frame < 1ms", "memory < 4K" };
    return is_flight_recorder(host) && index < COUNT_OF(rules) ? rules[index] : NULL;
}

static void accept_rule(const struct sonde_host *host, size_t index)
{
}

static void note(const struct sonde_host *host, const char *format, ...)
{
    SCOPED(buf) text = { 0 };
    va_list args;
    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
}

static int fail(const struct sonde_host *host, int status, const char *format, ...)
{
    return status;
}

static int authorize(const struct sonde_host *host, int32_t pid, const char *name, bool wait)
{
    return SONDE_PLUGIN_OK;
}

static size_t targets(const struct sonde_host *host, const struct sonde_target *const **ret)
{
    return 0;
}

static bool is_targeted(const struct sonde_host *host)
{
    return own(host)->is_targeted;
}

static bool may_profile(const struct sonde_host *host, uint32_t uid)
{
    return true;
}

static bool has_system_grant(const struct sonde_host *host)
{
    return true;
}

static int effective_config(const struct sonde_host *host, const void *config, size_t size)
{
    return SONDE_PLUGIN_OK;
}

static uint64_t convert_time(const struct sonde_host *host, uint64_t time, int clock)
{
    return time;
}

void fuzz_host_init(struct fuzz_host *host, const char *plugin_name)
{
    *host = (struct fuzz_host){ .plugin_name = plugin_name };
    host->table = (struct sonde_host){
        .size = sizeof host->table,
        .root = fuzz_folder(),
        .interval_ns = 1000000,
        .emit = emit,
        .define = define,
        .renew = renew,
        .loss = ignore_number,
        .watermark = ignore_number,
        .room = room,
        .trigger = trigger,
        .note = note,
        .fail = fail,
        .authorize = authorize,
        .targets = targets,
        .is_targeted = is_targeted,
        .may_profile = may_profile,
        .has_system_grant = has_system_grant,
        .effective_config = effective_config,
        .convert_time = convert_time,
        .is_flight_recorder = is_flight_recorder,
        .trigger_rule = trigger_rule,
        .accept_rule = accept_rule,
        .trigger_since = trigger_since,
    };
}

void *fuzz_host_start(struct fuzz_host *host, const struct sonde_plugin *plugin, const char *config)
{
    AUTO_PB(ProtobufCMessage) message = NULL;
    SCOPED(buf) encoded = { 0 };
    REQUIRE(fuzz_accepts(textproto_parse(plugin_config_schema(plugin->name), "config", bytes_of_string(config),
                                         &(struct textproto_options){ .strict = true }, &message)));
    message_pack(message, &encoded);
    void *state = NULL;
    if (plugin->prepare(&host->table, encoded.data, encoded.size, &state))
        return NULL;
    if (!plugin->start || !plugin->start(state))
        return state;
    plugin->stop(state);
    return NULL;
}
