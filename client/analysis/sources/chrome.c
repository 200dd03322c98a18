#include "client/analysis/sources/chrome.h"

#include "client/analysis/track/args.h"
#include "client/analysis/track/counters.h"
#include "client/analysis/track/slices.h"
#include "client/analysis/track/tasks.h"

enum {
    US_TO_NS = 3, // A power of ten.
    LONGEST_KEY = 256,
};

// Some tools give a name in place of a pid or tid. Those get numbers from here on.
#define FIRST_MADE_UP_ID INT64_C(1000000000)

struct chrome {
    struct trace *trace;
    struct source *source;
    struct sorter_sink sink;
    struct map threads; // From a pid and a tid: here a tid is unique only within its process.
    struct buf scratch, key;
    row_id tallies[128]; // By phase, plus one.
};

struct event {
    int64_t value; // A length, a counter's value or an async slice's id.
    int64_t cookie;
    row_id itid, ipid, args;
    string_id name, category;
    int16_t depth;
    char phase; // B, E, X, b, e, n, C, or c for a counter whose value is real.
};

#define FIELD(name)                                                                                                    \
    {                                                                                                                  \
        "\"" #name "\"", sizeof #name + 1, offsetof(struct chrome_fields, name)                                        \
    }

static const struct {
    const char *key;
    size_t size, offset;
} known_fields[] = {
    FIELD(name), FIELD(ph),   FIELD(ts), FIELD(dur), FIELD(pid),   FIELD(tid),
    FIELD(cat),  FIELD(args), FIELD(id), FIELD(id2), FIELD(depth), FIELD(cookie),
};

void chrome_parse_event(struct json *json, struct chrome_fields *fields)
{
    *fields = (struct chrome_fields){ 0 };
    if (!json_take(json, '{')) {
        fields->count = json_value(json).size;
        return;
    }
    for (struct bytes key; json_next_member(json, &key); fields->count++) {
        struct bytes value = json_value(json);
        for (size_t i = 0; i < COUNT_OF(known_fields); i++)
            if (key.size == known_fields[i].size && memcmp(key.data, known_fields[i].key, key.size) == 0 &&
                !bytes_equal_string(value, "null"))
                *(struct bytes *)((char *)fields + known_fields[i].offset) = value;
    }
}

static string_id intern_value(struct chrome *chrome, struct bytes value)
{
    return value.size ? trace_intern(chrome->trace, json_unquote(value, &chrome->scratch)) : 0;
}

// Numbers in quotes count too.
static bool to_integer(struct chrome *chrome, struct bytes value, int64_t *ret)
{
    value = json_unquote(value, &chrome->scratch);
    return scan_integer(&value, 10, ret) && (!value.size || bytes_equal_string(value, ".0"));
}

static bool to_time(struct chrome *chrome, struct bytes value, int64_t *ret)
{
    value = json_unquote(value, &chrome->scratch);
    return scan_scaled(&value, US_TO_NS, ret) && !value.size && llabs(*ret) <= TIME_LIMIT;
}

static int64_t to_id(struct chrome *chrome, struct bytes value, string_id *ret_name)
{
    int64_t id = 0;
    *ret_name = value.size && !to_integer(chrome, value, &id) ? intern_value(chrome, value) : 0;
    return *ret_name ? FIRST_MADE_UP_ID + *ret_name : id;
}

static row_id find_thread(struct chrome *chrome, int64_t tid, int64_t pid, row_id ipid)
{
    struct trace *trace = chrome->trace;
    uint64_t *known = map_slot(&chrome->threads, hash_u64((uint64_t)pid) ^ (uint64_t)tid);
    trace->failed |= !known;
    if (known && !*known) {
        row_id holder = tasks_find_thread(trace, tid);
        bool is_free = holder == NO_ROW ? pid != 0 : tasks_process_of(trace, holder) == ipid;
        *known = 1 + (uint64_t)(is_free ? tasks_thread(trace, tid, pid) : tasks_add_local_thread(trace, tid, ipid));
    }
    return known ? (row_id)(*known - 1) : NO_ROW;
}

static void find_task(struct chrome *chrome, const struct chrome_fields *fields, bool wants_thread, struct event *event)
{
    string_id name;
    int64_t pid = to_id(chrome, fields->pid, &name);
    event->ipid = tasks_process(chrome->trace, pid);
    tasks_name_process(chrome->trace, event->ipid, name);
    if (!wants_thread)
        return;
    int64_t tid = to_id(chrome, fields->tid, &name);
    event->itid = find_thread(chrome, fields->tid.size ? tid : pid, pid, event->ipid);
    tasks_name_thread(chrome->trace, event->itid, name);
}

static struct bytes member_of(struct bytes object, const char *quoted_key)
{
    struct json json = { object };
    if (json_take(&json, '{')) {
        for (struct bytes key; json_next_member(&json, &key);) {
            struct bytes value = json_value(&json);
            if (bytes_equal_string(key, quoted_key))
                return value;
        }
    }
    return (struct bytes){ 0 };
}

static row_id add_argument(struct chrome *chrome, row_id set, struct bytes value)
{
    struct trace *trace = chrome->trace;
    string_id key = trace_intern(trace, buf_bytes(&chrome->key));
    int64_t integer;
    double real;
    if (bytes_equal_string(value, "true") || bytes_equal_string(value, "false"))
        return args_add(trace, set, key, ARG_TYPE_BOOL, value.data[0] == 't');
    if (!bytes_start_with(value, "\"") && to_integer(chrome, value, &integer))
        return args_add(trace, set, key, ARG_TYPE_INT, integer);
    if (bytes_to_real(value, &real))
        return args_add(trace, set, key, ARG_TYPE_REAL, real_cell(real));
    return bytes_equal_string(value, "null") ? set
                                             : args_add(trace, set, key, ARG_TYPE_TEXT, intern_value(chrome, value));
}

// Nested objects become dotted keys, and arrays stay JSON text.
static row_id add_arguments(struct chrome *chrome, row_id set, struct bytes object)
{
    struct json json = { object };
    if (!json_take(&json, '{'))
        return set;
    size_t prefix = chrome->key.size;
    for (struct bytes key; json_next_member(&json, &key); chrome->key.size = prefix) {
        struct bytes value = json_value(&json);
        key = json_unquote(key, &chrome->scratch);
        buf_append(&chrome->key, ".", prefix != 0);
        buf_append(&chrome->key, key.data, MIN(key.size, LONGEST_KEY));
        set = bytes_start_with(value, "{") ? add_arguments(chrome, set, value) : add_argument(chrome, set, value);
    }
    return set;
}

// Each argument is a series: "name key", or only the name where the key is "value".
static void add_counter(struct chrome *chrome, const struct chrome_fields *fields, int64_t ts, struct event event)
{
    struct trace *trace = chrome->trace;
    const char *name = event.name ? strings_get(&trace->strings, event.name) : "";
    if (fields->id.size)
        name = strings_get(
            &trace->strings,
            trace_intern_format(trace, "%s[%s]", name, strings_get(&trace->strings, intern_value(chrome, fields->id))));
    struct json json = { fields->args };
    if (!json_take(&json, '{'))
        return;
    for (struct bytes key; json_next_member(&json, &key);) {
        struct bytes value = json_value(&json);
        key = json_unquote(key, &chrome->scratch);
        event.name = bytes_equal_string(key, "value")
                         ? trace_intern_string(trace, name)
                         : trace_intern_format(trace, "%s %.*s", name, (int)key.size, key.data);
        double real = 0;
        event.phase = to_integer(chrome, value, &event.value) ? 'C' : 'c';
        if (event.phase == 'c' && !bytes_to_real(json_unquote(value, &chrome->scratch), &real)) {
            health_count_one(trace, "json", "a counter that is no number", TALLY_INVALID_DATA);
            continue;
        }
        event.value = event.phase == 'c' ? real_cell(real) : event.value;
        sorter_push(&trace->sorter, &chrome->sink, ts, &event, sizeof event);
    }
}

static void add_metadata(struct chrome *chrome, const struct chrome_fields *fields)
{
    bool of_thread = bytes_equal_string(fields->name, "\"thread_name\"");
    if (!of_thread && !bytes_equal_string(fields->name, "\"process_name\""))
        return;
    struct event event;
    find_task(chrome, fields, of_thread, &event);
    string_id name = intern_value(chrome, member_of(fields->args, "\"name\""));
    if (of_thread)
        tasks_name_thread(chrome->trace, event.itid, name);
    else
        tasks_name_process(chrome->trace, event.ipid, name);
}

static void read_async_id(struct chrome *chrome, const struct chrome_fields *fields, struct event *event)
{
    struct bytes id = fields->id.size ? fields->id : member_of(fields->id2, "\"local\"");
    string_id name;
    event->value = to_id(chrome, id.size ? id : member_of(fields->id2, "\"global\""), &name);
    if (!to_integer(chrome, fields->cookie, &event->cookie))
        event->cookie = event->value;
    event->value ^= (int64_t)hash_u64(event->category);
}

// Instants become slices of no length, and the old async phases the new ones. 0 for a phase that gives no row.
static char plain_phase(struct bytes phase)
{
    static const char given[] = "BEXiIRbenSFTpCM", taken[] = "BEXXXXbenbennCM";
    const char *known = phase.size == 1 ? memchr(given, phase.data[0], strlen(given)) : NULL;
    return known ? taken[known - given] : '\0';
}

static bool count_event(struct chrome *chrome, struct bytes phase)
{
    struct trace *trace = chrome->trace;
    if (!chrome->source && !(chrome->source = health_source(trace, bytes_of_string("trace-event JSON"))))
        return false;
    chrome->source->decoded = true;
    chrome->source->events++;
    bool known = plain_phase(phase);
    row_id unknown = 0, *tally = known ? &chrome->tallies[phase.data[0]] : &unknown;
    if (!*tally)
        *tally = 1 + health_tally(trace, trace_intern_string(trace, "json"),
                                  trace_intern_format(trace, "phase %.*s", (int)MIN(phase.size, 8), phase.data),
                                  known ? TALLY_RECEIVED : TALLY_NOT_SUPPORTED);
    health_count(trace, *tally - 1, 1);
    return known;
}

void chrome_add_event(struct chrome *chrome, const struct chrome_fields *fields)
{
    struct bytes phase = json_unquote(fields->ph, &chrome->scratch);
    if (!count_event(chrome, phase))
        return;
    bool has_length = phase.data[0] == 'X';
    struct event event = { .phase = plain_phase(phase), .value = has_length ? -1 : 0, .args = NO_ROW };
    int64_t ts, depth;
    if (event.phase == 'M') {
        add_metadata(chrome, fields);
        return;
    }
    if (!to_time(chrome, fields->ts, &ts) ||
        (has_length && fields->dur.size && !to_time(chrome, fields->dur, &event.value))) {
        health_damage(chrome->trace, "an event's \"ts\" or \"dur\" is not a number of microseconds");
        return;
    }
    find_task(chrome, fields, event.phase != 'C', &event);
    event.name = intern_value(chrome, fields->name);
    if (event.phase == 'C') {
        add_counter(chrome, fields, ts, event);
        return;
    }
    event.category = intern_value(chrome, fields->cat);
    event.depth =
        (int16_t)(to_integer(chrome, fields->depth, &depth) && depth >= 0 && depth < SLICE_MAX_DEPTH ? depth : -1);
    event.args = add_arguments(chrome, NO_ROW, fields->args);
    if (strchr("ben", event.phase))
        read_async_id(chrome, fields, &event);
    sorter_push(&chrome->trace->sorter, &chrome->sink, ts, &event, sizeof event);
    chrome->trace->failed |= chrome->scratch.failed || chrome->key.failed;
}

void chrome_count_bytes(struct chrome *chrome, uint64_t bytes)
{
    if (chrome->source)
        chrome->source->bytes += bytes;
}

static row_id handle_async(struct trace *trace, int64_t ts, const struct event *event)
{
    struct async_key key = { event->ipid, event->name, event->value };
    row_id row = NO_ROW;
    if (event->phase != 'e') {
        row = slices_begin_async(trace, ts, key, event->itid, event->category);
        table_set(&trace->slices->table, row, SLICE_COOKIE, MAX(event->cookie, NO_VALUE + 1));
    }
    return event->phase == 'b' ? row : slices_end_async(trace, ts, key, true);
}

static row_id handle_slice(struct trace *trace, int64_t ts, const struct event *event)
{
    switch (event->phase) {
    case 'B':
        return slices_begin(trace, ts, event->itid, event->category, event->name);
    case 'E':
        return slices_end(trace, ts, event->itid);
    case 'X':
        return event->value < 0
                   ? slices_begin_own(trace, ts, event->itid, event->category, event->name)
                   : slices_complete(trace, ts, event->value, event->itid, event->category, event->name, event->depth);
    default:
        return handle_async(trace, ts, event);
    }
}

static void handle(void *context, int64_t ts, struct bytes bytes)
{
    struct trace *trace = context;
    const struct event *event = (const void *)bytes.data;
    if (event->phase == 'C')
        counters_add(trace, counters_find(trace, COUNTER_PROCESS, event->ipid, event->name), ts, event->value);
    else if (event->phase == 'c')
        counters_add_real(trace, counters_find(trace, COUNTER_PROCESS, event->ipid, event->name), ts,
                          real_of_cell(event->value));
    else
        slices_add_args(trace, handle_slice(trace, ts, event), event->args);
}

// Whole slices are usually written when they end, so at one start time the longer must be put first.
static int64_t rank(const void *bytes)
{
    const struct event *event = bytes;
    return event->phase == 'X' && event->depth < 0 && event->value >= 0 ? -event->value : INT64_MIN;
}

static void chrome_init(void *state, struct trace *trace)
{
    *(struct chrome *)state = (struct chrome){ .trace = trace, .sink = { handle, trace, rank } };
}

static void chrome_deinit(void *state)
{
    struct chrome *chrome = state;
    map_deinit(&chrome->threads);
    buf_deinit(&chrome->scratch);
    buf_deinit(&chrome->key);
}

const struct module chrome_module = { sizeof(struct chrome), chrome_init, chrome_deinit };
