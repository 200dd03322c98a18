#include "client/analysis/sources/ftrace/tracepoints.h"

#include <inttypes.h>

#include "client/analysis/sources/ftrace/syscalls.h"
#include "client/analysis/track/args.h"
#include "proto/ftrace.pb-c.h"
#include "proto/pb.h"

#define ENTER_PREFIX "syscalls/sys_enter_"
#define EXIT_PREFIX "syscalls/sys_exit_"

enum {
    MOST_FIELDS = 256
};

struct field_name {
    string_id name;
    Pb__TracepointField__Kind kind;
};

struct description {
    string_id group, name;
    VEC(struct field_name) fields;
    enum {
        OTHER,
        SYSCALL_ENTER,
        SYSCALL_EXIT
    } role;
};

struct argument {
    string_id key;
    enum arg_type type;
    int64_t value;
};

// In the sorter, with its arguments behind it.
struct waiting {
    int32_t tid, tgid;
    uint32_t cpu, role;
    string_id comm, group, name;
    uint32_t count;
    struct argument arguments[];
};

struct tracepoints {
    struct trace *trace;
    struct kernel_events *events;
    struct sorter_sink sink;
    struct table table;
    struct map by_id;
    VEC(struct description) descriptions;
    VEC(struct argument) arguments; // Of the event in hand.
    struct buf text;
};

DEFINE_TABLE(tracepoint_spec, "tracepoint", { "id", COLUMN_ROW }, { "ts", COLUMN_START }, { "cpu" }, { "itid" },
             { "category", COLUMN_TEXT }, { "name", COLUMN_TEXT }, { "argset" });

static const char views[] =
    "CREATE VIEW tracepoints AS SELECT e.id, e.ts, e.cpu, e.category, e.name, t.itid, t.tid, t.thread, t.ipid, t.pid,"
    " t.process, (SELECT json_group_object(key, value) FROM arguments WHERE argset = e.argset) AS fields"
    " FROM tracepoint e JOIN threads t ON t.itid = e.itid;";

static void add_row(void *context, int64_t ts, struct bytes bytes)
{
    struct tracepoints *tracepoints = context;
    struct trace *trace = tracepoints->trace;
    const struct waiting *event = (const struct waiting *)bytes.data;
    row_id set = NO_ROW, itid = kernel_events_thread(tracepoints->events, event->tid, event->tgid, event->comm);
    for (const struct argument *argument = event->arguments; argument < event->arguments + event->count; argument++)
        set = args_add(trace, set, argument->key, argument->type, argument->value);
    TABLE_ADD(&tracepoints->table, ts, event->cpu, itid, event->group, event->name, row_cell(set));
    kernel_events_count(tracepoints->events, event->name, TALLY_RECEIVED);
    // Both kinds start with the call's number, and an exit goes on with its result.
    if (event->role == SYSCALL_ENTER && event->count >= 1)
        syscalls_enter_named(trace, ts, itid, event->arguments[0].value,
                             strings_get(&trace->strings, event->name) + strlen("sys_enter_"));
    else if (event->role == SYSCALL_EXIT && event->count >= 2)
        syscalls_exit_named(trace, ts, itid, event->arguments[0].value, event->arguments[1].value);
}

static void push(struct tracepoints *tracepoints, const struct kernel_event *event, const struct description *kind)
{
    struct waiting head = { event->tid,  event->tgid, event->cpu, kind->role,
                            event->comm, kind->group, kind->name, (uint32_t)tracepoints->arguments.count };
    sorter_push_parts(
        &tracepoints->trace->sorter, &tracepoints->sink, event->ts,
        (struct bytes){ (const uint8_t *)&head, sizeof head },
        (struct bytes){ (const uint8_t *)tracepoints->arguments.items, head.count * sizeof(struct argument) });
}

static void add_number(struct tracepoints *tracepoints, string_id key, int64_t value)
{
    tracepoints->trace->failed |= !vec_push(&tracepoints->arguments, (struct argument){ key, ARG_TYPE_INT, value });
}

static void add_text(struct tracepoints *tracepoints, string_id key, struct bytes text)
{
    struct argument argument = { key, ARG_TYPE_TEXT,
                                 trace_intern(tracepoints->trace, text.size ? text : bytes_of_string("")) };
    tracepoints->trace->failed |= !vec_push(&tracepoints->arguments, argument) || tracepoints->text.failed;
}

// Where each kind of field has got to in its list.
struct positions {
    size_t number, text, array, blob;
};

// False if the event has no value left for it.
static bool add_field(struct tracepoints *tracepoints, const struct field_name *field, const Pb__TracepointEvent *event,
                      struct positions *at)
{
    struct buf *text = &tracepoints->text;
    buf_clear(text);
    switch (field->kind) {
    case PB__TRACEPOINT_FIELD__KIND__NUMBER:
    case PB__TRACEPOINT_FIELD__KIND__ADDRESS:
        if (at->number == event->n_numbers)
            return false;
        int64_t value = event->numbers[at->number++];
        if (field->kind == PB__TRACEPOINT_FIELD__KIND__NUMBER) {
            add_number(tracepoints, field->name, value);
            return true;
        }
        string_id symbol = kernel_events_symbol(tracepoints->events, (uint64_t)value);
        if (symbol)
            buf_append_string(text, strings_get(&tracepoints->trace->strings, symbol));
        else
            buf_printf(text, "0x%" PRIx64, (uint64_t)value);
        break;
    case PB__TRACEPOINT_FIELD__KIND__TEXT:
        if (at->text == event->n_texts)
            return false;
        buf_append_string(text, event->texts[at->text++]);
        break;
    case PB__TRACEPOINT_FIELD__KIND__ARRAY:
        if (at->array == event->n_arrays)
            return false;
        const Pb__TracepointEvent__Array *array = event->arrays[at->array++];
        buf_append_byte(text, '[');
        for (size_t i = 0; i < array->n_numbers; i++)
            buf_printf(text, "%s%" PRId64, i ? "," : "", array->numbers[i]);
        buf_append_byte(text, ']');
        break;
    case PB__TRACEPOINT_FIELD__KIND__BYTES:
        if (at->blob == event->n_blobs)
            return false;
        ProtobufCBinaryData blob = event->blobs[at->blob++];
        for (size_t i = 0; i < blob.len; i++)
            buf_printf(text, "%02x", blob.data[i]);
        break;
    default: // A later version's kind has a list of its own.
        return true;
    }
    add_text(tracepoints, field->name, buf_bytes(text));
    return true;
}

bool tracepoints_push(struct tracepoints *tracepoints, const struct kernel_event *event, struct bytes encoded)
{
    AUTO_PB(Pb__TracepointEvent) values = NULL;
    if (!payload_unpack(tracepoints->trace, encoded, &pb__tracepoint_event__descriptor, &values))
        return false;
    const uint64_t *row = map_find(&tracepoints->by_id, values->id);
    if (!row)
        return false;
    const struct description *description = &tracepoints->descriptions.items[*row];
    struct positions at = { 0 };
    tracepoints->arguments.count = 0;
    VEC_EACH(field, &description->fields)
        if (!add_field(tracepoints, field, values, &at))
            return false;
    push(tracepoints, event, description);
    return true;
}

bool tracepoints_push_member(struct tracepoints *tracepoints, const struct kernel_event *event, uint32_t number,
                             struct bytes encoded)
{
    struct trace *trace = tracepoints->trace;
    const ProtobufCFieldDescriptor *member =
        protobuf_c_message_descriptor_get_field(&pb__ftrace_event__descriptor, number);
    const ProtobufCMessageDescriptor *message = member->descriptor;
    tracepoints->arguments.count = 0;
    for (const ProtobufCFieldDescriptor *field = message->fields; field < message->fields + message->n_fields;
         field++) {
        struct pb_field value = { 0 };
        struct pb_reader reader = pb_read(encoded);
        for (struct pb_field next; pb_next(&reader, &next);)
            value = next.number == field->id ? next : value;
        if (reader.damaged)
            return false;
        if (field->type == PROTOBUF_C_TYPE_STRING)
            add_text(tracepoints, trace_intern_string(trace, field->name), value.bytes);
        else
            add_number(tracepoints, trace_intern_string(trace, field->name), (int64_t)value.value);
    }
    struct bytes name = { (const uint8_t *)member->name, strlen(member->name) - strlen("_format") };
    push(tracepoints, event, &(struct description){ .name = trace_intern(trace, name) });
    return true;
}

static struct description *description_slot(struct tracepoints *tracepoints, uint32_t id)
{
    const uint64_t *row = map_find(&tracepoints->by_id, id);
    if (row)
        return &tracepoints->descriptions.items[*row];
    if (!vec_reserve(&tracepoints->descriptions, 1) ||
        !map_put(&tracepoints->by_id, id, tracepoints->descriptions.count))
        return NULL;
    return vec_add(&tracepoints->descriptions);
}

bool tracepoints_describe(struct tracepoints *tracepoints, struct bytes encoded)
{
    struct trace *trace = tracepoints->trace;
    AUTO_PB(Pb__TracepointDescription) given = NULL;
    if (!payload_unpack(trace, encoded, &pb__tracepoint_description__descriptor, &given))
        return false;
    const char *path = given->name, *slash = strchr(path, '/');
    if (!slash || !slash[1] || given->n_fields > MOST_FIELDS)
        return false;
    struct description *description = description_slot(tracepoints, given->id);
    trace->failed |= !description;
    if (!description)
        return true;
    description->group = trace_intern(trace, (struct bytes){ (const uint8_t *)path, (size_t)(slash - path) });
    description->name = trace_intern_string(trace, slash + 1);
    description->role = !description->name                                       ? OTHER
                        : strncmp(path, ENTER_PREFIX, strlen(ENTER_PREFIX)) == 0 ? SYSCALL_ENTER
                        : strncmp(path, EXIT_PREFIX, strlen(EXIT_PREFIX)) == 0   ? SYSCALL_EXIT
                                                                                 : OTHER;
    description->fields.count = 0;
    for (size_t i = 0; i < given->n_fields; i++) {
        const Pb__TracepointField *field = given->fields[i];
        struct field_name name = { trace_intern_string(trace, *field->name ? field->name : "?"), field->kind };
        trace->failed |= !vec_push(&description->fields, name);
    }
    return true;
}

static void tracepoints_init(void *state, struct trace *trace)
{
    struct tracepoints *tracepoints = state;
    tracepoints->trace = trace;
    tracepoints->events = trace_module(trace, &kernel_events_module);
    tracepoints->sink = (struct sorter_sink){ add_row, tracepoints };
    trace_add_table(trace, &tracepoints->table, &tracepoint_spec);
}

static void tracepoints_deinit(void *state)
{
    struct tracepoints *tracepoints = state;
    VEC_EACH(description, &tracepoints->descriptions)
        vec_deinit(&description->fields);
    vec_deinit(&tracepoints->descriptions);
    vec_deinit(&tracepoints->arguments);
    map_deinit(&tracepoints->by_id);
    buf_deinit(&tracepoints->text);
}

const struct module tracepoints_module = { sizeof(struct tracepoints), tracepoints_init, tracepoints_deinit, views };
