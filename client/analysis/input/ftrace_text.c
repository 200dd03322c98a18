// The text of the kernel's `trace` file, as systrace, bytrace and hitrace save it:
//
//     name-TID (TGID) [CPU] flags SECONDS.FRACTION: event: fields
#include <ctype.h>

#include "client/analysis/input/format.h"
#include "client/analysis/sources/ftrace/events.h"
#include "client/analysis/sources/ftrace/markers.h"
#include "common/units.h"

#define MAX_LINE MIB

struct text_reader {
    struct trace *trace;
    struct kernel_events *events;
    struct source *source;
    bool in_html, in_trace; // What surrounds the trace is no damage.
    int64_t last_ts;
    int64_t overwritten, overwritten_cpu; // Announced by the kernel, and placed in time by the next event.
};

struct line {
    struct bytes task, name, body;
    struct kernel_event event;
};

// "name-TID" or "name-TID (TGID)", read from the back, because a name may hold anything.
static bool parse_task(struct bytes text, struct line *line)
{
    int64_t tid = 0, tgid = 0;
    text = bytes_trimmed(text);
    const uint8_t *open = text.size && text.data[text.size - 1] == ')' ? memrchr(text.data, '(', text.size) : NULL;
    if (open) {
        struct bytes digits = bytes_trimmed((struct bytes){ open + 1, (size_t)(text.data + text.size - open - 1) });
        scan_integer(&digits, 10, &tgid);
        text = bytes_trimmed((struct bytes){ text.data, (size_t)(open - text.data) });
    }
    const uint8_t *dash = text.size ? memrchr(text.data, '-', text.size) : NULL;
    if (!dash)
        return false;
    line->task = (struct bytes){ text.data, (size_t)(dash - text.data) };
    scan_skip(&text, line->task.size + 1);
    if (!scan_integer(&text, 10, &tid) || text.size)
        return false;
    line->event.tid = (int32_t)tid;
    line->event.tgid = MAX((int32_t)tgid, 0);
    return true;
}

// "[flags] TIME: event: body". A time without a point is in nanoseconds or ticks.
static bool parse_time_and_name(struct bytes text, struct line *line)
{
    struct bytes head;
    if (!scan_until(&text, ": ", &head))
        return false;
    size_t start = head.size;
    while (start && !isspace(head.data[start - 1]))
        start--;
    scan_skip(&head, start);
    if (!scan_scaled(&head, memchr(head.data, '.', head.size) ? 9 : 0, &line->event.ts) || head.size ||
        llabs(line->event.ts) > TIME_LIMIT)
        return false;
    line->name = (struct bytes){ text.data, 0 };
    while (line->name.size < text.size && text.data[line->name.size] != ':' && text.data[line->name.size] != '(')
        line->name.size++;
    scan_skip(&text, MIN(line->name.size + 1, text.size));
    while (scan_literal(&text, " "))
        continue;
    line->name = bytes_trimmed(line->name);
    line->body = text;
    return true;
}

static bool parse_line(struct bytes text, struct line *line)
{
    struct bytes rest = { text.data, text.size }, before;
    for (int64_t cpu; scan_until(&rest, "[", &before) && rest.data - text.data < (ptrdiff_t)KIB;) {
        struct bytes task = { text.data, (size_t)(rest.data - 1 - text.data) };
        if (scan_integer(&rest, 10, &cpu) && scan_literal(&rest, "]") && parse_task(task, line)) {
            line->event.cpu = (uint32_t)cpu;
            return parse_time_and_name(rest, line);
        }
    }
    return false;
}

static string_id intern_state(struct trace *trace, struct bytes text)
{
    uint8_t letters[8];
    size_t count = 0;
    for (size_t i = 0; i < text.size && text.data[i] != ' ' && count < sizeof letters; i++)
        if (text.data[i] != '|')
            letters[count++] = text.data[i] == 'x' ? 'X' : text.data[i];
    return trace_intern(trace, (struct bytes){ letters, count });
}

// A text field runs up to the next field's label.
static bool parse_fields(struct trace *trace, const struct event_route *route, struct bytes body, int64_t *values)
{
    for (unsigned i = 0; i < route->field_count; i++) {
        const struct event_field *field = &route->kind->fields[i];
        struct bytes value;
        if (!field->label || !scan_until(&body, field->label, &value)) {
            if (field->label && !field->optional)
                return false;
        } else if (field->type == FIELD_TEXT) {
            struct bytes rest = body;
            const char *next = i + 1 < route->field_count ? field[1].label : NULL;
            value = next ? scan_field(&rest, next) : bytes_trimmed(rest);
            values[i] = value.size ? trace_intern(trace, value) : 0;
            scan_skip(&body, value.size);
        } else if (field->type == FIELD_STATE) {
            values[i] = intern_state(trace, body);
        } else if (!scan_integer(&body, field->type == FIELD_HEX ? 16 : 10, &values[i])) {
            return false;
        }
    }
    return true;
}

static void place_loss(struct text_reader *reader, int64_t ts)
{
    if (reader->overwritten)
        health_loss(reader->trace, reader->source, reader->last_ts, ts, reader->overwritten_cpu, reader->overwritten,
                    "kernel buffer overrun");
    reader->overwritten = 0;
}

static void add_event(struct text_reader *reader, struct line *line)
{
    struct trace *trace = reader->trace;
    place_loss(reader, line->event.ts);
    reader->in_trace = true;
    reader->last_ts = line->event.ts;
    reader->source->events++;
    // Other names that a marker has had.
    if (bytes_equal_string(line->name, "print") || bytes_equal_string(line->name, "0")) {
        scan_literal(&line->body, "tracing_mark_write: ");
        line->name = bytes_of_string("tracing_mark_write");
    }
    if (line->task.size && !bytes_equal_string(line->task, "<...>"))
        line->event.comm = trace_intern(trace, line->task);
    struct event_route *route = kernel_events_by_name(reader->events, line->name);
    if (!route) {
        kernel_events_count(reader->events,
                            trace_intern(trace, (struct bytes){ line->name.data, MIN(line->name.size, 64) }),
                            TALLY_NOT_SUPPORTED);
    } else if (route->kind->fields[0].type == FIELD_MARKER) {
        if (marker_parse(trace, route, line->body, &line->event))
            kernel_events_push(route, &line->event);
    } else if (parse_fields(trace, route, line->body, line->event.values)) {
        kernel_events_push(route, &line->event);
    } else {
        health_damage(trace, "the fields of this %s are not the kernel's", route->kind->name);
    }
}

// "# entries-in-buffer/entries-written: 10/15" and "CPU:1 [LOST 5 EVENTS]".
static bool parse_loss(struct text_reader *reader, struct bytes text)
{
    int64_t kept = 0, written = 0, cpu = NO_VALUE;
    if (scan_literal(&text, "# entries-in-buffer/entries-written: ")) {
        if (!scan_integer(&text, 10, &kept) || !scan_literal(&text, "/") || !scan_integer(&text, 10, &written) ||
            kept < 0)
            return true;
    } else if (!scan_literal(&text, "CPU:") || !scan_integer(&text, 10, &cpu) || !scan_literal(&text, " [LOST ")) {
        return false;
    } else if (!scan_integer(&text, 10, &written)) {
        health_loss(reader->trace, reader->source, reader->last_ts, reader->last_ts, cpu, NO_VALUE,
                    "kernel buffer overrun");
    }
    place_loss(reader, reader->last_ts);
    reader->overwritten = written > kept ? written - kept : 0;
    reader->overwritten_cpu = cpu;
    return true;
}

static void read_line(struct text_reader *reader, struct bytes text)
{
    text.size -= text.size && text.data[text.size - 1] == '\r';
    struct bytes trimmed = bytes_trimmed(text);
    struct line line = { 0 };
    if (!trimmed.size || parse_loss(reader, trimmed) || bytes_start_with(trimmed, "=>"))
        return;
    if (bytes_start_with(trimmed, "# ") || bytes_equal_string(trimmed, "#") || bytes_start_with(trimmed, "##"))
        reader->in_trace |= bytes_start_with(trimmed, "# tracer");
    else if (parse_line(text, &line))
        add_event(reader, &line);
    else if (reader->in_trace && !reader->in_html && trimmed.data[0] != '#')
        health_damage(reader->trace, "this is no ftrace event");
}

// The size of the next line with its newline, or of as much as the limit allows.
static size_t find_line(struct input *input, char newline, struct bytes *unread)
{
    for (size_t wanted = 1, searched = 0;; searched = unread->size, wanted = searched + 1) {
        *unread = input_peek(input, wanted);
        const uint8_t *end =
            unread->size > searched ? memchr(unread->data + searched, newline, unread->size - searched) : NULL;
        if (end)
            return (size_t)(end - unread->data) + 1;
        if (input->ended || unread->size > MAX_LINE)
            return unread->size;
    }
}

static struct sonde_error *read_text(struct input *input)
{
    struct trace *trace = input->trace;
    struct text_reader reader = { trace, trace_module(trace, &kernel_events_module),
                                  health_source(trace, bytes_of_string("ftrace text")), .last_ts = NO_VALUE };
    if (!reader.source)
        return sonde_error_no_memory();
    reader.source->decoded = true;
    reader.in_html = bytes_start_with(input_peek(input, 2), "<!");
    struct bytes unread = input_peek(input, 1);
    char newline = !memchr(unread.data, '\n', unread.size) && memchr(unread.data, '\r', unread.size) ? '\r' : '\n';
    uint64_t number = 1;
    for (size_t size, long_line = 0; (size = find_line(input, newline, &unread)) && !trace->failed;
         input_skip(input, size)) {
        bool whole = unread.data[size - 1] == (uint8_t)newline;
        input_mark_place(input, "line", number);
        if (size > MAX_LINE && !long_line && !reader.in_html)
            health_damage(trace, "the line is longer than the limit of %s", units_size(MAX_LINE).text);
        else if (size <= MAX_LINE && !long_line)
            read_line(&reader, (struct bytes){ unread.data, size - whole });
        long_line = !whole;
        number += whole;
        reader.source->bytes += size;
    }
    place_loss(&reader, reader.last_ts);
    return NULL;
}

// Tools put a few lines of their own in front, and a trace_pipe has no header at all.
static bool recognise_text(struct bytes head)
{
    struct bytes rest = head, before;
    if (bytes_start_with(head, "<!") && scan_until(&rest, "<title>Android System Trace", &before))
        return true;
    for (int lines = 0; head.size && lines < 100; lines++) {
        struct bytes text = scan_field(&head, "\n");
        if (text.size && memchr(text.data, '\0', text.size))
            return false;
        if (bytes_start_with(text, "# tracer") || bytes_start_with(text, "# TRACE") ||
            parse_line(text, &(struct line){ 0 }))
            return true;
    }
    return false;
}

const struct format ftrace_text_format = { "ftrace text", recognise_text, read_text };
