// Trace-event JSON: an array of events, an object with "traceEvents", or one event a line, as in an .appletrace.
// The closing brackets may be missing. Only one event at a time is held in memory.
#include <inttypes.h>

#include "client/analysis/input/format.h"
#include "client/analysis/input/json.h"
#include "client/analysis/sources/chrome.h"
#include "common/units.h"

#define MAX_VALUE (64 * MIB)

struct json_reader {
    struct input *input;
    struct chrome *chrome;
    bool in_wrapper, in_events;
    bool recovering; // After damage, what is no event is a part of the damaged one.
    bool is_trace;
};

// The next byte that matters; -1 at the end. AppleTrace pads its files with NULs.
static int next_byte(struct input *input)
{
    for (struct bytes unread; (unread = input_peek(input, 1)).size;) {
        size_t at = 0;
        while (at < unread.size && (unread.data[at] <= ' ' || unread.data[at] == ','))
            at++;
        input_skip(input, at);
        if (at < unread.size)
            return unread.data[at];
    }
    return -1;
}

// Runs `parse` on more and more of the input until that is enough.
static struct json parse_enough(struct input *input, void (*parse)(struct json *json, void *result), void *result)
{
    for (size_t wanted = 4 * KIB;; wanted *= 2) {
        struct json json = { input_peek(input, wanted) };
        wanted = MAX(wanted, json.rest.size);
        parse(&json, result);
        if (json.failure != JSON_RAN_OUT || input->ended || wanted >= MAX_VALUE)
            return json;
    }
}

static struct sonde_error *recover(struct json_reader *reader, enum json_failure failure)
{
    struct input *input = reader->input;
    if (failure == JSON_TOO_DEEP)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED,
                                  "the JSON at byte %" PRIu64 " nests deeper than the limit of %d", input->offset,
                                  JSON_MAX_DEPTH);
    if (failure == JSON_RAN_OUT && !input->ended)
        return sonde_error_create(SONDE_RESOURCE_EXHAUSTED,
                                  "the JSON value at byte %" PRIu64 " is larger than the limit of %s", input->offset,
                                  units_size(MAX_VALUE).text);
    if (failure == JSON_RAN_OUT) {
        health_warn(input->trace, "cut", "%s is cut: it ends inside the value at byte %" PRIu64, input_name(input),
                    input->offset);
        input_discard(input, UINT64_MAX);
        return NULL;
    }
    if (!reader->recovering)
        health_damage(input->trace, "this is not JSON; skipped to the next event");
    reader->recovering = reader->in_events = true;
    do
        input_skip(input, 1);
    while (next_byte(input) > 0 && next_byte(input) != '{');
    return NULL;
}

static void pass(struct input *input, const struct json *json)
{
    input_skip(input, input_peek(input, 0).size - json->rest.size);
}

static void parse_event(struct json *json, void *result)
{
    chrome_parse_event(json, result);
}

static struct sonde_error *read_event(struct json_reader *reader)
{
    struct chrome_fields fields;
    struct json json = parse_enough(reader->input, parse_event, &fields);
    if (json.failure)
        return recover(reader, json.failure);
    if (fields.ph.size) {
        reader->is_trace = true;
        reader->recovering = false;
        chrome_add_event(reader->chrome, &fields);
    } else if (!reader->recovering && fields.count) {
        health_damage(reader->input->trace, "an event has no \"ph\"");
    }
    pass(reader->input, &json);
    return NULL;
}

struct member {
    struct bytes key, value; // The events' array is entered instead, and has no value.
};

static void parse_member(struct json *json, void *result)
{
    struct member *member = result;
    *member = (struct member){ 0 };
    if (json_next_member(json, &member->key) &&
        !(bytes_equal_string(member->key, "\"traceEvents\"") && json_take(json, '[')))
        member->value = json_value(json);
}

static size_t read_nothing(struct input *input, uint8_t *to, size_t size)
{
    return 0;
}

// systrace puts the kernel's text into one string.
static struct sonde_error *read_system_trace(struct input *outer, struct bytes value)
{
    SCOPED(buf) scratch = { 0 };
    struct bytes text = json_unquote(value, &scratch);
    SCOPED(input) input = { outer->trace, read_nothing, outer, outer->name };
    buf_append(&input.window, text.data, text.size);
    if (scratch.failed || input.window.failed)
        return sonde_error_no_memory();
    return format_recognise(&input) ? format_read(&input) : NULL;
}

static struct sonde_error *read_member(struct json_reader *reader)
{
    struct member member;
    struct json json = parse_enough(reader->input, parse_member, &member);
    if (json.failure)
        return recover(reader, json.failure);
    reader->in_wrapper = member.key.size;
    reader->in_events = member.key.size && !member.value.size;
    bool has_text = bytes_equal_string(member.key, "\"systemTraceEvents\"");
    reader->is_trace |= reader->in_events || has_text;
    if (has_text)
        TRY(read_system_trace(reader->input, member.value));
    pass(reader->input, &json);
    return NULL;
}

// An event has a "ph" among its own members.
static void parse_is_wrapper(struct json *json, void *result)
{
    bool *is_wrapper = result;
    json_take(json, '{');
    struct bytes key = { 0 };
    while (json_next_member(json, &key) && !bytes_equal_string(key, "\"ph\"") &&
           !bytes_equal_string(key, "\"traceEvents\""))
        json_value(json);
    *is_wrapper = !bytes_equal_string(key, "\"ph\"") && json->failure != JSON_MALFORMED;
}

static struct sonde_error *read_json(struct input *input)
{
    struct json_reader reader = { input, trace_module(input->trace, &chrome_module) };
    int first = next_byte(input);
    if (first == '{')
        parse_enough(input, parse_is_wrapper, &reader.in_wrapper);
    reader.in_events = !reader.in_wrapper;
    reader.is_trace = first == '[' && input_peek(input, 16).size < 16;
    input_skip(input, first == '[' || reader.in_wrapper);
    for (int next; (next = next_byte(input)) >= 0 && !input->trace->failed;) {
        input_mark_place(input, "byte", input->offset);
        if (reader.in_wrapper && !reader.in_events) {
            TRY(read_member(&reader));
        } else if (next == ']' && !reader.recovering) {
            reader.in_events = false;
            input_skip(input, 1);
        } else {
            TRY(read_event(&reader));
        }
    }
    chrome_count_bytes(reader.chrome, input->offset);
    return reader.is_trace ? NULL
                           : sonde_error_create(SONDE_INVALID_ARGUMENT,
                                                "it is JSON, but holds no trace events (objects with a \"ph\")");
}

static bool recognise_json(struct bytes head)
{
    struct json json = { head };
    if (json_take(&json, '{'))
        return json_peek(&json) == '"' || json_peek(&json) == '}';
    return json_take(&json, '[') && strchr("{[]\"", json_peek(&json));
}

const struct format chrome_json_format = { "trace-event JSON", recognise_json, read_json };
