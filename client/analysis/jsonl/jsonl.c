#include <sonde/jsonl.h>

#include "client/analysis/jsonl/source.h"
#include "common/text.h"
#include "proto/ftrace.pb-c.h"
#include "proto/message.h"
#include "proto/perf.pb-c.h"
#include "proto/plugin_schemas.h"
#include "proto/timing.pb-c.h"

enum {
    MAX_SOURCES = 256,
    LONGEST_CHARACTER = 4,
};

// Any other payload is written as its schema describes it.
static const struct {
    const ProtobufCMessageDescriptor *payload;
    bool (*translate)(struct jsonl_source *source, const struct record *record, ProtobufCMessage *payload);
} translators[] = {
    { &pb__batch_native_hook_data__descriptor, jsonl_translate_heap },
    { &pb__perf_record__descriptor, jsonl_translate_perf },
    { &pb__timing_record__descriptor, jsonl_translate_timing },
    { &pb__trace_plugin_result__descriptor, jsonl_translate_ftrace },
};

struct sonde_jsonl {
    struct jsonl_stream stream;
    VEC(struct jsonl_source) sources;
    struct buf output[2]; // Between calls: the beginning of a character.
    bool has_started, has_exited;
    int exit_code, signal;
    struct buf failure; // The first that the journal has told of.
};

struct sonde_error *sonde_jsonl_create(void (*write)(void *context, const char *line, size_t size), void *context,
                                       struct sonde_jsonl **ret)
{
    if (!(*ret = calloc(1, sizeof **ret)))
        return sonde_error_no_memory();
    (*ret)->stream = (struct jsonl_stream){ .write = write, .context = context };
    return NULL;
}

void sonde_jsonl_destroy(struct sonde_jsonl *jsonl)
{
    if (!jsonl)
        return;
    VEC_EACH(source, &jsonl->sources) {
        jsonl_source_forget(source);
        map_deinit(&source->term_indexes);
        free(source->name);
    }
    vec_deinit(&jsonl->sources);
    buf_deinit(&jsonl->stream.line);
    buf_deinit(&jsonl->stream.scratch);
    buf_deinit(&jsonl->stream.name);
    buf_deinit(&jsonl->output[0]);
    buf_deinit(&jsonl->output[1]);
    buf_deinit(&jsonl->failure);
    free(jsonl);
}

static struct sonde_error *outcome(const struct sonde_jsonl *jsonl)
{
    return jsonl->stream.failed ? sonde_error_no_memory() : NULL;
}

// The command's output.

static bool begins_a_longer_character(const uint8_t *text, size_t size)
{
    size_t length = *text >= 0xf0 ? 4 : *text >= 0xe0 ? 3 : *text >= 0xc2 ? 2 : 0;
    for (size_t i = 1; i < MIN(size, LONGEST_CHARACTER); i++)
        if ((text[i] & 0xc0) != 0x80)
            return false;
    return size < length;
}

static void write_output(struct sonde_jsonl *jsonl, int fd, bool is_last)
{
    struct buf *waiting = &jsonl->output[fd - 1];
    bool is_utf8 = true;
    size_t size = 0;
    while (size < waiting->size) {
        uint32_t character;
        size_t length = text_decode_utf8(waiting->data + size, waiting->size - size, &character);
        if (!length && !is_last && begins_a_longer_character(waiting->data + size, waiting->size - size))
            break;
        is_utf8 &= length != 0;
        size += MAX(length, 1);
    }
    if (!size)
        return;
    struct buf *out = jsonl_begin_line(&jsonl->stream, "output");
    json_c_string(out, "stream", fd == 1 ? "stdout" : "stderr");
    json_text(out, "text", (struct bytes){ waiting->data, size });
    if (!is_utf8)
        json_hex(out, "hex", (struct bytes){ waiting->data, size });
    jsonl_end_line(&jsonl->stream);
    buf_consume(waiting, size);
}

struct sonde_error *sonde_jsonl_add_output(struct sonde_jsonl *jsonl, int fd, const void *data, size_t size)
{
    fd = fd == 2 ? 2 : 1;
    buf_append(&jsonl->output[fd - 1], data, size);
    jsonl->stream.failed |= jsonl->output[fd - 1].failed;
    write_output(jsonl, fd, false);
    return outcome(jsonl);
}

void sonde_jsonl_set_command_exit(struct sonde_jsonl *jsonl, int exit_code, int signal)
{
    jsonl->has_exited = true;
    jsonl->exit_code = exit_code;
    jsonl->signal = signal;
}

// Sources and their loss.

static struct sonde_error *find_source(struct sonde_jsonl *jsonl, struct bytes name, struct jsonl_source **ret)
{
    VEC_EACH(source, &jsonl->sources) {
        if (bytes_equal_string(name, source->name)) {
            *ret = source;
            return NULL;
        }
    }
    if (!name.size || jsonl->sources.count == MAX_SOURCES)
        return sonde_error_create(SONDE_DATA_LOSS, "the records are of nameless or countless sources");
    AUTO_FREE char *copy = strndup((const char *)name.data, name.size);
    if (!copy || !(*ret = vec_add(&jsonl->sources)))
        return sonde_error_no_memory();
    **ret = (struct jsonl_source){ .stream = &jsonl->stream, .name = TAKE(copy) };
    return NULL;
}

static void advance(struct jsonl_source *source, uint64_t total, uint32_t count)
{
    source->delivered += count;
    source->produced += count;
    if (total <= source->produced)
        return;
    struct buf *out = jsonl_begin_line(source->stream, "loss");
    json_c_string(out, "source", source->name);
    json_uint64(out, "count", total - source->produced);
    source->produced = total;
    json_uint64(out, "total", source->produced - source->delivered);
    jsonl_end_line(source->stream);
}

// Records.

static struct sonde_error *take_header(struct sonde_jsonl *jsonl, struct bytes payload)
{
    AUTO_PB(Pb__SessionHeader) header = NULL;
    TRY(message_unpack(&pb__session_header__descriptor, payload, &header));
    if (header->clocks)
        jsonl->stream.clocks = *header->clocks;
    if (jsonl->has_started)
        return NULL;
    jsonl->has_started = true;
    static const char *const left_out[] = { "format_version", "target", "part", "before", "recording_began", NULL };
    struct buf *out = jsonl_begin_line(&jsonl->stream, "started");
    json_uint64(out, "time", jsonl->stream.clocks.boottime);
    json_fields(out, &header->base, left_out);
    jsonl_end_line(&jsonl->stream);
    return NULL;
}

static struct sonde_error *take_status(struct sonde_jsonl *jsonl, struct bytes payload)
{
    AUTO_PB(Pb__SourceStatus) status = NULL;
    struct jsonl_source *source = NULL;
    TRY(message_unpack(&pb__source_status__descriptor, payload, &status));
    TRY(find_source(jsonl, bytes_of_string(status->source), &source));
    advance(source, status->produced, 0);
    return NULL;
}

static struct sonde_error *take_output(struct sonde_jsonl *jsonl, struct bytes payload)
{
    AUTO_PB(Pb__CommandOutput) output = NULL;
    TRY(message_unpack(&pb__command_output__descriptor, payload, &output));
    return sonde_jsonl_add_output(jsonl, (int)output->fd, output->data.data, output->data.len);
}

static struct sonde_error *take_journal(struct sonde_jsonl *jsonl, struct jsonl_source *source,
                                        const struct record *record)
{
    AUTO_PB(Pb__JournalEntry) entry = NULL;
    TRY(message_unpack(&pb__journal_entry__descriptor, record->payload, &entry));
    if (entry->kind == PB__JOURNAL_ENTRY__KIND__COMMAND_EXITED)
        sonde_jsonl_set_command_exit(jsonl, entry->exit_code, entry->signal);
    else if (!jsonl->failure.size && entry->kind == PB__JOURNAL_ENTRY__KIND__SOURCE_FAILED)
        buf_printf(&jsonl->failure, "%s failed: %s", entry->source, entry->text);
    else if (!jsonl->failure.size && entry->kind == PB__JOURNAL_ENTRY__KIND__STOPPED && entry->failed)
        buf_printf(&jsonl->failure, "the session ended early: %s", entry->text);
    jsonl_write_message(source, record->boottime, entry->base.descriptor->short_name, &entry->base);
    return NULL;
}

static bool translate(struct jsonl_source *source, const struct record *record,
                      const ProtobufCMessageDescriptor *schema)
{
    AUTO_PB(ProtobufCMessage) payload = NULL;
    AUTO(sonde_error) err = message_unpack(schema, record->payload, &payload);
    if (err)
        return false;
    for (size_t i = 0; i < COUNT_OF(translators); i++)
        if (translators[i].payload == schema)
            return translators[i].translate(source, record, payload);
    jsonl_write_message(source, record->boottime, schema->short_name, payload);
    return true;
}

static void take_payload(struct jsonl_source *source, const struct record *record)
{
    if (record->generation != source->generation)
        jsonl_source_forget(source);
    source->generation = record->generation;
    const ProtobufCMessageDescriptor *schema = plugin_payload_schema(source->name);
    if (schema && translate(source, record, schema))
        return;
    struct buf *out = jsonl_begin_record(source, record->boottime, schema ? "damaged" : "raw");
    json_bool(out, "is_definition", record->definition);
    json_number(out, "generation", record->generation);
    json_number(out, "events", record->event_count);
    json_hex(out, "payload", record->payload);
    jsonl_end_record(source);
}

static struct sonde_error *take(struct sonde_jsonl *jsonl, const struct record *record)
{
    if (bytes_equal_string(record->name, RECORD_SESSION))
        return take_header(jsonl, record->payload);
    if (bytes_equal_string(record->name, RECORD_STATUS))
        return take_status(jsonl, record->payload);
    if (!record->sequence && !record->definition)
        return NULL;
    struct jsonl_source *source = NULL;
    TRY(find_source(jsonl, record->name, &source));
    advance(source, record->event_total, record->event_count);
    if (bytes_equal_string(record->name, RECORD_OUTPUT))
        return take_output(jsonl, record->payload);
    if (bytes_equal_string(record->name, RECORD_JOURNAL))
        return take_journal(jsonl, source, record);
    take_payload(source, record);
    return NULL;
}

struct sonde_error *sonde_jsonl_add_record(struct sonde_jsonl *jsonl, const void *record, size_t size)
{
    struct record fields;
    if (!record_decode((struct bytes){ record, size }, &fields))
        return sonde_error_create(SONDE_DATA_LOSS, "these %zu bytes are not a record", size);
    TRY(take(jsonl, &fields));
    return outcome(jsonl);
}

static void write_accounts(const struct sonde_jsonl *jsonl, struct buf *out)
{
    json_open(out, "sources", '[');
    VEC_EACH(source, &jsonl->sources) {
        if (strncmp(source->name, RECORD_RESERVED_PREFIX, strlen(RECORD_RESERVED_PREFIX)) == 0)
            continue;
        json_open(out, NULL, '{');
        json_c_string(out, "source", source->name);
        json_uint64(out, "delivered", source->delivered);
        json_uint64(out, "lost", source->produced - source->delivered);
        buf_append_byte(out, '}');
    }
    buf_append_byte(out, ']');
}

struct sonde_error *sonde_jsonl_end(struct sonde_jsonl *jsonl, int status, const char *error, const char *trace_path)
{
    write_output(jsonl, 1, true);
    write_output(jsonl, 2, true);
    struct buf *out = jsonl_begin_line(&jsonl->stream, "ended");
    json_number(out, "status", status);
    json_c_string(out, "error", !error && status && jsonl->failure.size ? buf_string(&jsonl->failure) : error);
    json_c_string(out, "trace", trace_path);
    if (jsonl->has_exited) {
        json_open(out, "command", '{');
        json_number(out, "exit_code", jsonl->exit_code);
        json_number(out, "signal", jsonl->signal);
        buf_append_byte(out, '}');
    } else {
        json_c_string(out, "command", NULL);
    }
    write_accounts(jsonl, out);
    jsonl_end_line(&jsonl->stream);
    return outcome(jsonl);
}
