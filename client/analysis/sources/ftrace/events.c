#include "client/analysis/sources/ftrace/events.h"

#include <inttypes.h>

#include "client/analysis/track/tasks.h"
#include "proto/pb.h"

extern const struct event_group binder_events, block_events, irq_events, marker_events, power_events, sched_events,
    syscall_events;

// hiprofiler's schema has this too.
static const struct event_kind counted_kinds[] = { { "rss_stat", 4004 }, { NULL } };

static const struct event_group counted_events = { NULL, counted_kinds };

static const struct event_group *const groups[] = {
    &binder_events, &block_events, &counted_events, &irq_events,
    &marker_events, &power_events, &sched_events,   &syscall_events,
};

// The whole value counts, not its bits.
static const struct {
    uint64_t value;
    const char *letters;
} states[] = {
    { 1, "S" },  { 0, "R" },  { 2, "D" },  { 256, "R+" }, { 128, "I" },  { 4, "T" },     { 8, "t" },
    { 16, "X" }, { 32, "Z" }, { 64, "P" }, { 130, "DK" }, { 136, "TK" }, { 2048, "R+" }, { 4096, "S" },
};

struct kernel_events {
    struct trace *trace;
    VEC(struct event_route) routes;
    struct map by_number, by_name, symbols;
    string_id source, states[COUNT_OF(states)];
    bool exact_names;
};

static struct event_route *find_route(struct kernel_events *events, const struct map *map, uint64_t key)
{
    const uint64_t *index = map_find(map, key);
    return index ? &events->routes.items[*index] : NULL;
}

struct event_route *kernel_events_by_number(struct kernel_events *events, uint32_t number)
{
    return find_route(events, &events->by_number, number);
}

struct event_route *kernel_events_by_name(struct kernel_events *events, struct bytes name)
{
    return find_route(events, &events->by_name, strings_find(&events->trace->strings, name));
}

// As varints, because a whole file's events may have to wait in the sorter.
void kernel_events_push(struct event_route *route, const struct kernel_event *event)
{
    uint8_t packed[(4 + EVENT_MAX_FIELDS) * PB_MAX_VARINT], *end = packed;
    end = pb_write_varint(end, (uint64_t)event->cpu << 1 | event->in_interrupt);
    end = pb_write_varint(end, (uint32_t)event->tid);
    end = pb_write_varint(end, (uint32_t)event->tgid);
    end = pb_write_varint(end, event->comm);
    for (unsigned i = 0; i < route->field_count; i++)
        end = pb_write_varint(end, pb_zigzag(event->values[i]));
    sorter_push(&route->events->trace->sorter, &route->sink, event->ts, packed, (size_t)(end - packed));
}

static inline uint64_t take_varint(struct pb_reader *reader)
{
    uint64_t value = 0;
    pb_next_varint(reader, &value);
    return value;
}

void kernel_events_trust_names(struct kernel_events *events)
{
    events->exact_names = true;
}

row_id kernel_events_thread(struct kernel_events *events, int32_t tid, int32_t tgid, string_id comm)
{
    row_id itid = tasks_thread(events->trace, tid, tgid);
    // Other writers fill in this name when the event is read, so there it is the weakest one.
    if (itid && (events->exact_names || !tasks_thread_is_named(events->trace, itid)))
        tasks_name_thread(events->trace, itid, comm);
    return itid;
}

static void dispatch(void *context, int64_t ts, struct bytes packed)
{
    struct event_route *route = context;
    struct trace *trace = route->events->trace;
    struct pb_reader reader = pb_read(packed);
    struct kernel_event event = { .ts = ts };
    uint64_t place = take_varint(&reader);
    event.cpu = (uint32_t)(place >> 1);
    event.in_interrupt = place & 1;
    event.tid = (int32_t)take_varint(&reader);
    event.tgid = (int32_t)take_varint(&reader);
    event.comm = (string_id)take_varint(&reader);
    for (unsigned i = 0; i < route->field_count; i++)
        event.values[i] = pb_unzigzag(take_varint(&reader));
    event.itid = kernel_events_thread(route->events, event.tid, event.tgid, event.comm);
    if (UNLIKELY(route->tally == NO_ROW))
        route->tally =
            health_tally(trace, route->events->source, trace_intern_string(trace, route->kind->name), TALLY_RECEIVED);
    health_count(trace, route->tally, 1);
    if (route->kind->handle)
        route->kind->handle(route->state, &event);
}

void kernel_events_count(struct kernel_events *events, string_id name, enum tally_type type)
{
    health_count(events->trace, health_tally(events->trace, events->source, name, type), 1);
}

string_id kernel_events_state(struct kernel_events *events, uint64_t state)
{
    for (size_t i = 0; i < COUNT_OF(states); i++)
        if (states[i].value == state)
            return events->states[i];
    return trace_intern_format(events->trace, "0x%" PRIx64, state);
}

void kernel_events_add_symbol(struct kernel_events *events, uint64_t address, string_id name)
{
    events->trace->failed |= !map_put(&events->symbols, address, name);
}

string_id kernel_events_symbol(const struct kernel_events *events, uint64_t address)
{
    const uint64_t *name = map_find(&events->symbols, address);
    return name ? (string_id)*name : 0;
}

static bool add_route(struct kernel_events *events, const struct event_kind *kind, void *state)
{
    struct event_route route = {
        .sink = { dispatch }, .events = events, .kind = kind, .state = state, .tally = NO_ROW
    };
    while (route.field_count < EVENT_MAX_FIELDS &&
           (kind->fields[route.field_count].number || kind->fields[route.field_count].label))
        route.field_count++;
    if (kind->fields[0].type == FIELD_MARKER)
        route.field_count = EVENT_MAX_FIELDS;
    return map_put(&events->by_name, trace_intern_string(events->trace, kind->name), events->routes.count) &&
           (!kind->number || map_put(&events->by_number, kind->number, events->routes.count)) &&
           vec_push(&events->routes, route);
}

static void events_init(void *state, struct trace *trace)
{
    struct kernel_events *events = state;
    events->trace = trace;
    events->source = trace_intern_string(trace, "trace");
    for (size_t i = 0; i < COUNT_OF(states); i++)
        events->states[i] = trace_intern_string(trace, states[i].letters);
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        for (const struct event_kind *kind = groups[i]->kinds; kind->name && !trace->failed; kind++)
            trace->failed = !add_route(events, kind, trace_module(trace, groups[i]->module));
    VEC_EACH(route, &events->routes)
        route->sink.context = route;
}

static void events_deinit(void *state)
{
    struct kernel_events *events = state;
    vec_deinit(&events->routes);
    map_deinit(&events->by_number);
    map_deinit(&events->by_name);
    map_deinit(&events->symbols);
}

const struct module kernel_events_module = { sizeof(struct kernel_events), events_init, events_deinit };
