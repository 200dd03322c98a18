#include "client/analysis/sources/ftrace/markers.h"

#include "client/analysis/input/scan.h"
#include "client/analysis/sources/frames.h"
#include "client/analysis/track/counters.h"
#include "client/analysis/track/slices.h"
#include "client/analysis/track/tasks.h"

enum {
    PHASE,
    PID,
    NAME,
    NUMBER,
    CATEGORY,
    SUFFIX,
    CHAIN,
    REAL
};

struct markers {
    struct trace *trace;
    struct frames *frames;
};

// "H:[chain,span,parent]#C##name" on a begin, where the name keeps it; "H:[chain,span,parent]#name" otherwise.
static string_id intern_name(struct trace *trace, struct bytes name, bool is_begin, int64_t *values)
{
    struct bytes rest = name, ids;
    if (LIKELY(!scan_literal(&rest, "H:[") || !scan_until(&rest, "]#", &ids)))
        return name.size ? trace_intern(trace, name) : 0;
    bool flagged = is_begin && (bytes_start_with(rest, "C##") || bytes_start_with(rest, "S##"));
    values[CHAIN] = trace_intern_format(trace, "%.*s,%.*s", (int)ids.size, ids.data, flagged, rest.data);
    return is_begin ? trace_intern(trace, name) : trace_intern_format(trace, "H:%.*s", (int)rest.size, rest.data);
}

static bool parse_begin(struct trace *trace, struct bytes text, int64_t *values)
{
    while (text.size && text.data[text.size - 1] == ' ')
        text.size--;
    values[NAME] = intern_name(trace, text, true, values);
    struct bytes name;
    if (scan_until(&text, "|", &name))
        values[SUFFIX] = trace_intern(trace, text);
    return values[NAME];
}

static bool parse_number(struct bytes text, int64_t *values)
{
    text = bytes_trimmed(text);
    struct bytes rest = text;
    if (scan_integer(&rest, 10, &values[NUMBER]) && !rest.size)
        return true;
    double real;
    if (values[PHASE] != 'C' || !bytes_to_real(text, &real))
        return false;
    values[NUMBER] = real_cell(real);
    values[REAL] = true;
    return true;
}

// "name|number[|suffix]", or the old "name number".
static bool parse_numbered(struct trace *trace, struct bytes text, int64_t *values)
{
    struct bytes name, number, category;
    if (scan_until(&text, "|", &name)) {
        number = scan_field(&text, "|");
        values[SUFFIX] = text.size ? trace_intern(trace, text) : 0;
    } else {
        text = bytes_trimmed(text);
        const uint8_t *space = text.size ? memrchr(text.data, ' ', text.size) : NULL;
        if (!space)
            return false;
        name = (struct bytes){ text.data, (size_t)(space - text.data) };
        number = (struct bytes){ space, text.size - name.size };
    }
    if ((values[PHASE] == 'S' || values[PHASE] == 'F') && scan_until(&name, "$$", &category))
        values[CATEGORY] = trace_intern(trace, category);
    values[NAME] = intern_name(trace, name, false, values);
    return values[NAME] && parse_number(number, values);
}

static bool parse(struct trace *trace, struct bytes text, int64_t *values)
{
    int64_t phase = values[PHASE];
    bool has_pid = scan_literal(&text, "|") && scan_integer(&text, 10, &values[PID]);
    if (phase == 'E')
        return true;
    if (!has_pid || !scan_literal(&text, "|"))
        return false;
    if (phase == 'G' || phase == 'H')
        values[CATEGORY] = trace_intern(trace, scan_field(&text, "|"));
    return phase == 'B' ? parse_begin(trace, text, values) : parse_numbered(trace, text, values);
}

bool marker_parse(struct trace *trace, struct event_route *route, struct bytes text, struct kernel_event *event)
{
    text.size -= text.size && text.data[text.size - 1] == '\n';
    bool is_marker = text.size && text.data[0] && strchr("BESFCGH", text.data[0]) &&
                     (text.size > 1 ? text.data[1] == '|' : text.data[0] == 'E');
    if (!is_marker) {
        kernel_events_count(route->events, trace_intern_string(trace, "tracing_mark_write (other text)"),
                            TALLY_RECEIVED);
        return false;
    }
    event->values[PHASE] = text.data[0];
    if (parse(trace, (struct bytes){ text.data + 1, text.size - 1 }, event->values))
        return true;
    kernel_events_count(route->events, trace_intern_string(trace, "a malformed marker"), TALLY_INVALID_DATA);
    return false;
}

static void set_text(struct trace *trace, row_id row, unsigned column, struct bytes text)
{
    if (text.size)
        table_set(&trace->slices->table, row, column, trace_intern(trace, text));
}

// The suffix is "Ltags[|category]|args", where L is a level; only async slices have the category.
static void set_details(struct trace *trace, row_id row, const int64_t *values)
{
    struct bytes chain = strings_bytes(&trace->strings, (string_id)values[CHAIN]);
    for (unsigned column = SLICE_CHAIN_ID; chain.size && column <= SLICE_FLAG; column++)
        set_text(trace, row, column, scan_field(&chain, ","));
    if (!values[SUFFIX])
        return;
    struct bytes suffix = strings_bytes(&trace->strings, (string_id)values[SUFFIX]), tags = scan_field(&suffix, "|");
    if (tags.size) {
        set_text(trace, row, SLICE_TRACE_LEVEL, (struct bytes){ tags.data, 1 });
        set_text(trace, row, SLICE_TRACE_TAG, (struct bytes){ tags.data + 1, tags.size - 1 });
    }
    if (values[PHASE] != 'B')
        set_text(trace, row, SLICE_CUSTOM_CATEGORY, scan_field(&suffix, "|"));
    set_text(trace, row, SLICE_CUSTOM_ARGS, suffix);
}

static void on_process_marker(struct markers *markers, const struct kernel_event *event, row_id ipid)
{
    struct trace *trace = markers->trace;
    const int64_t *values = event->values;
    struct async_key key = { ipid, (string_id)values[NAME], values[NUMBER] };
    if (values[PHASE] == 'C') {
        row_id counter = counters_find(trace, COUNTER_PROCESS, ipid, key.name);
        if (values[REAL])
            counters_add_real(trace, counter, event->ts, real_of_cell(values[NUMBER]));
        else
            counters_add(trace, counter, event->ts, values[NUMBER]);
    } else if (values[PHASE] == 'S' || values[PHASE] == 'G') {
        row_id row = slices_begin_async(trace, event->ts, key, event->itid, (string_id)values[CATEGORY]);
        set_details(trace, row, values);
        frames_see_begin(markers->frames, event->ts, event->itid, row, key.name);
    } else {
        frames_see_end(markers->frames, event->ts, event->itid, slices_end_async(trace, event->ts, key, false));
    }
}

static void on_marker(void *state, const struct kernel_event *event)
{
    struct markers *markers = state;
    struct trace *trace = markers->trace;
    const int64_t *values = event->values;
    // A thread stays in the process that the kernel names: inside a container the marker's pid is another number.
    if (!event->tgid && values[PID] > 0 && tasks_process_of(trace, event->itid) == NO_ROW)
        tasks_thread(trace, event->tid, values[PID]);
    if (values[PHASE] == 'B') {
        row_id row = slices_begin(trace, event->ts, event->itid, 0, (string_id)values[NAME]);
        set_details(trace, row, values);
        frames_see_begin(markers->frames, event->ts, event->itid, row, (string_id)values[NAME]);
    } else if (values[PHASE] == 'E') {
        frames_see_end(markers->frames, event->ts, event->itid, slices_end(trace, event->ts, event->itid));
    } else {
        on_process_marker(markers, event, tasks_process(trace, values[PID] > 0 ? values[PID] : event->tgid));
    }
}

static void markers_init(void *state, struct trace *trace)
{
    *(struct markers *)state = (struct markers){ trace, trace_module(trace, &frames_module) };
}

const struct module markers_module = { sizeof(struct markers), markers_init };

static const struct event_kind kinds[] = {
    { "tracing_mark_write", 1109, on_marker, { { 2, "", FIELD_MARKER } } },
    { NULL },
};

const struct event_group marker_events = { &markers_module, kinds };
