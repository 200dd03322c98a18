#include "common/text.h"
#include "client/lib/api.h"
#include "proto/plugin_schemas.h"
#include "proto/record.h"
#include "proto/rule.h"
#include "proto/session_config.h"
#include "proto/textproto.h"

struct sonde_error *sonde_config_parse(const char *text, size_t size, const struct sonde_config_options *given,
                                       struct sonde_bytes *ret)
{
    struct sonde_config_options options;
    TRY(API_READ(&options, given));
    AUTO_PB(Pb__CreateSessionRequest) request = NULL;
    TRY(session_config_parse(options.file_name ?: "config", (struct bytes){ (const uint8_t *)text, size },
                             &(struct session_config_options){ options.warn, options.context, options.plugin_names },
                             &request));
    SCOPED(buf) encoded = { 0 };
    message_pack(&request->base, &encoded);
    return api_give_bytes(&encoded, ret);
}

struct sonde_error *sonde_trigger_check(const char *text)
{
    SCOPED(rule) rule = { 0 };
    return rule_parse_trigger(text, &rule);
}

static const ProtobufCMessageDescriptor *schema_of(const char *name)
{
    static const struct {
        const char *name;
        const ProtobufCMessageDescriptor *schema;
    } own[] = {
        { RECORD_SESSION, &pb__session_header__descriptor },  { RECORD_STATUS, &pb__source_status__descriptor },
        { RECORD_SNAPSHOT, &pb__snapshot_piece__descriptor }, { RECORD_JOURNAL, &pb__journal_entry__descriptor },
        { RECORD_CLOCK, &pb__clock_estimate__descriptor },    { RECORD_OUTPUT, &pb__command_output__descriptor },
    };
    for (size_t i = 0; i < COUNT_OF(own); i++)
        if (strcmp(name, own[i].name) == 0)
            return own[i].schema;
    const char *suffix = strrchr(name, '_');
    if (!suffix || strcmp(suffix, RECORD_CONFIG_SUFFIX) != 0)
        return plugin_payload_schema(name);
    AUTO_FREE char *plugin = strndup(name, (size_t)(suffix - name));
    return plugin ? plugin_config_schema(plugin) : NULL;
}

const char *sonde_payload_type(const char *record_name)
{
    const ProtobufCMessageDescriptor *schema = schema_of(record_name);
    return schema ? schema->short_name : NULL;
}

static struct sonde_error *print(const ProtobufCMessageDescriptor *schema, struct sonde_bytes encoded, char **ret)
{
    AUTO_PB(ProtobufCMessage) message = NULL;
    TRY(message_unpack(schema, bytes_of_public(encoded), &message));
    SCOPED(buf) text = { 0 };
    textproto_print(message, &text);
    return api_give_text(&text, ret);
}

struct sonde_error *sonde_record_text(const struct sonde_record *record, char **ret)
{
    const ProtobufCMessageDescriptor *schema = schema_of(record->name);
    return schema ? print(schema, record->payload, ret)
                  : sonde_error_create(SONDE_NOT_FOUND, "libsonde has no schema for the records of %s", record->name);
}

struct sonde_error *sonde_client_call_text(struct sonde_client *client, const char *name, const char *request,
                                           char **ret)
{
    const ProtobufCMethodDescriptor *method =
        protobuf_c_service_descriptor_get_method_by_name(&pb__iprofiler_service__descriptor, name);
    if (!method)
        return sonde_error_create(SONDE_UNIMPLEMENTED, "there is no method '%s'; service.proto lists them", name);
    AUTO_PB(ProtobufCMessage) message = NULL;
    TRY(textproto_parse(method->input, "request", bytes_of_string(request),
                        &(struct textproto_options){ .strict = true }, &message));
    SCOPED(buf) encoded = { 0 };
    SCOPED(sonde_bytes) response = { 0 };
    TRY(message_encode(message, &encoded));
    TRY(sonde_client_call_and_wait(client, name, public_bytes(buf_bytes(&encoded)), &response));
    return print(method->output, response, ret);
}
