#include "client/analysis/input/perf/header.h"

#include <inttypes.h>

#include "client/analysis/track/health.h"
#include "client/analysis/track/samples.h"

enum feature {
    FEATURE_BUILD_ID = 2,
    FEATURE_HOSTNAME = 3,
    FEATURE_OS_RELEASE = 4,
    FEATURE_ARCH = 6,
    FEATURE_CPU_MODEL = 8,
    FEATURE_COMMAND_LINE = 11,
    FEATURE_EVENT_NAMES = 12,
    FEATURE_DIRECTORY = 24,
    FEATURE_HIPERF_SYMBOLS = FEATURE_FIRST_HIPERF,
    FEATURE_HIPERF_WORKLOAD = 193,
    FEATURE_HIPERF_OLD_STACKS = 196, // Later versions gave this number to something else.
    FEATURE_HIPERF_STACKS = 197,
};

enum {
    BUILD_ID_FIELD = 24,
    BUILD_ID_MAX = 20,
    MISC_BUILD_ID_SIZE = 1 << 15,
    UPDATE_NAME = 2,
    MAX_EVENTS = 16384,
};

void perf_header_deinit(struct perf_header *header)
{
    vec_deinit(&header->events);
    map_deinit(&header->event_of_id);
    map_deinit(&header->build_ids);
    hiperf_tables_deinit(&header->hiperf);
    probe_formats_deinit(&header->probes);
}

static string_id intern(const struct perf_header *header, struct bytes text)
{
    return text.size ? trace_intern(header->trace, text) : 0;
}

bool perf_header_add_event(struct perf_header *header, struct cursor attr, struct cursor ids)
{
    if (cursor_left(&attr) < PERF_ATTR_SIZE_VER0 || ids.failed || header->events.count == MAX_EVENTS)
        return false;
    struct perf_event event = { .row = NO_ROW };
    memcpy(&event.attr, attr.next, MIN(cursor_left(&attr), sizeof event.attr));
    if (!vec_push(&header->events, event)) {
        header->trace->failed = true;
        return false;
    }
    while (cursor_left(&ids) >= sizeof(uint64_t))
        header->trace->failed |= !map_put(&header->event_of_id, take_u64(&ids), header->events.count - 1);
    return true;
}

static struct perf_event *event_with_id(const struct perf_header *header, uint64_t id)
{
    const uint64_t *index = map_find(&header->event_of_id, id);
    return index ? &header->events.items[*index] : NULL;
}

bool perf_header_update_event(struct perf_header *header, struct cursor body)
{
    uint64_t kind = take_u64(&body);
    struct perf_event *event = event_with_id(header, take_u64(&body));
    if (event && kind == UPDATE_NAME)
        event->name = intern(header, padded_text(body));
    return !body.failed;
}

bool perf_header_add_build_id(struct perf_header *header, uint16_t misc, struct cursor body)
{
    take_u32(&body); // The pid of a guest machine.
    struct cursor id = cursor_take(&body, BUILD_ID_FIELD);
    if (body.failed)
        return false;
    size_t size = misc & MISC_BUILD_ID_SIZE ? MIN(id.next[BUILD_ID_MAX], BUILD_ID_MAX) : BUILD_ID_MAX;
    // Older versions give no size, and pad a shorter id with zeros.
    while (!(misc & MISC_BUILD_ID_SIZE) && size && memcmp(id.next + size - 4, "\0\0\0", 4) == 0)
        size -= 4;
    header->trace->failed |= !map_put(&header->build_ids, intern(header, padded_text(body)),
                                      stacks_intern_build_id(header->trace, (struct bytes){ id.next, size }));
    return true;
}

static bool read_build_ids(struct perf_header *header, struct cursor data)
{
    while (cursor_left(&data)) {
        take_u32(&data);
        uint16_t misc = (uint16_t)cursor_uint(&data, 2);
        uint64_t size = cursor_uint(&data, 2) - sizeof(struct perf_event_header);
        if (!perf_header_add_build_id(header, misc, cursor_take(&data, size)))
            return false;
    }
    return true;
}

static bool read_event_names(struct perf_header *header, struct cursor data)
{
    uint32_t count = take_u32(&data), attr_size = take_u32(&data);
    for (uint32_t i = 0; i < count && i < header->events.count && !data.failed; i++) {
        cursor_take(&data, attr_size);
        uint32_t ids = take_u32(&data);
        header->events.items[i].name = intern(header, take_text(&data));
        take_array(&data, ids, sizeof(uint64_t));
    }
    return !data.failed;
}

// perf has a list of arguments here, and hiperf one text.
static bool read_command_line(struct perf_header *header, struct cursor data)
{
    struct cursor list = data;
    uint32_t count = take_u32(&list);
    if (count == cursor_left(&list)) {
        list = data;
        count = 1;
    }
    SCOPED(buf) line = { 0 };
    for (uint32_t i = 0; i < count && !list.failed; i++) {
        struct bytes argument = take_text(&list);
        buf_append_string(&line, i ? " " : "");
        buf_append(&line, argument.data, argument.size);
    }
    health_describe(header->trace, "command", "%s", buf_string(&line));
    samples_describe(header->trace, "cmdline", intern(header, buf_bytes(&line)));
    return !list.failed;
}

static string_id read_fact(struct perf_header *header, const char *name, struct cursor *data)
{
    string_id text = intern(header, take_text(data));
    if (text)
        health_describe(header->trace, name, "%s", strings_get(&header->trace->strings, text));
    return text;
}

bool perf_header_add_feature(struct perf_header *header, uint64_t feature, struct cursor data)
{
    string_id machine;
    switch (data.failed ? 0 : feature) {
    case FEATURE_TRACING_DATA:
        header->trace->failed |= !probe_formats_read(&header->probes, cursor_rest(data));
        break;
    case FEATURE_BUILD_ID:
        return read_build_ids(header, data);
    case FEATURE_HOSTNAME:
        header->hostname = read_fact(header, "device", &data);
        break;
    case FEATURE_OS_RELEASE:
        header->release = read_fact(header, "kernel", &data);
        break;
    case FEATURE_ARCH:
        if ((machine = read_fact(header, "machine", &data)))
            header->arch = stack_arch_from_name(strings_get(&header->trace->strings, machine));
        break;
    case FEATURE_CPU_MODEL:
        read_fact(header, "cpu_model", &data);
        break;
    case FEATURE_COMMAND_LINE:
        return read_command_line(header, data);
    case FEATURE_EVENT_NAMES:
        return read_event_names(header, data);
    case FEATURE_DIRECTORY:
        header->is_directory = true;
        break;
    case FEATURE_HIPERF_SYMBOLS:
        return hiperf_read_symbols(&header->hiperf, header->trace, data);
    case FEATURE_HIPERF_WORKLOAD:
        samples_describe(header->trace, "workload", intern(header, take_text(&data)));
        break;
    case FEATURE_HIPERF_OLD_STACKS:
    case FEATURE_HIPERF_STACKS:
        return hiperf_read_stacks(&header->hiperf, header->trace, data) || feature == FEATURE_HIPERF_OLD_STACKS;
    default:
        break;
    }
    return !data.failed;
}

struct perf_event *perf_header_event_of(const struct perf_header *header, uint32_t type, struct cursor body)
{
    if (header->events.count < 2)
        return header->events.items;
    // All events have their id in the same place: counted from the front in a sample, and otherwise from the back.
    uint64_t fields = header->events.items[0].attr.sample_type;
    bool is_sample = type == PERF_RECORD_SAMPLE;
    uint64_t between = is_sample ? PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR
                                 : PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU;
    size_t distance = fields & PERF_SAMPLE_IDENTIFIER ? 0 : (size_t)__builtin_popcountll(fields & between);
    if (!(fields & (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_ID)))
        return header->events.items;
    cursor_take(&body, is_sample ? 8 * distance : cursor_left(&body) - 8 * (distance + 1));
    uint64_t id = take_u64(&body);
    struct perf_event *event = event_with_id(header, id);
    return event || (is_sample && id) ? event : header->events.items;
}

// For a file that was cut before its names.
static string_id default_name(struct trace *trace, const struct perf_event_attr *attr)
{
    static const char *const names[][7] = {
        [PERF_TYPE_HARDWARE] = { "cycles", "instructions", "cache-references", "cache-misses", "branches",
                                 "branch-misses", "bus-cycles" },
        [PERF_TYPE_SOFTWARE] = { "cpu-clock", "task-clock", "page-faults", "context-switches", "cpu-migrations",
                                 "minor-faults", "major-faults" },
    };
    if (attr->type < COUNT_OF(names) && attr->config < COUNT_OF(names[0]))
        return trace_intern_string(trace, names[attr->type][attr->config]);
    return trace_intern_format(trace, "type %" PRIu32 " config 0x%" PRIx64, attr->type, (uint64_t)attr->config);
}

void perf_header_publish_events(struct perf_header *header)
{
    VEC_EACH(event, &header->events) {
        bool software = event->attr.type == PERF_TYPE_SOFTWARE;
        if (event->row != NO_ROW || (software && event->attr.config == PERF_COUNT_SW_DUMMY))
            continue;
        struct sample_event added = {
            .name = event->name ? event->name : default_name(header->trace, &event->attr),
            .nanoseconds = software && event->attr.config <= PERF_COUNT_SW_TASK_CLOCK,
            .imported = true,
        };
        event->row = samples_event(header->trace, &added);
    }
}
