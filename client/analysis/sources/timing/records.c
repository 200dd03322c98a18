// Decodes the records of timing.proto: sections, calls, probed calls and watched writes.
#include "client/analysis/sources/timing/timeline.h"
#include "proto/pb.h"
#include "proto/timing.pb-c.h"

#define TYPE(name) PB__TIMING_BATCH__TYPE__##name

enum {
    // TimingRecord
    FIELD_DEFINITIONS = 1,
    FIELD_BATCHES = 2,
    // TimingBatch
    FIELD_THREAD = 1,
    FIELD_START_TIME,
    FIELD_EVENT_NUMBER,
    FIELD_EVENTS,
    BATCH_FIELDS,

    MAX_THREADS = 1 << 27,
};

// In the order of the module's plugins.
static const char *const categories[] = { CATEGORY_CALL, CATEGORY_PROBE, CATEGORY_SECTION, CATEGORY_PROBE };

// The operands of each type: Name, Category, Signed, Real, Text, Writer and how it was read (H).
static const char *const operands_of[] = {
    [TYPE(INSTANT)] = "NC",       [TYPE(ASYNC_BEGIN)] = "NCS", [TYPE(ASYNC_END)] = "NCS", [TYPE(COUNTER)] = "NS",
    [TYPE(REAL_COUNTER)] = "NR",  [TYPE(FRAME)] = "N",         [TYPE(ARGUMENT)] = "NS",   [TYPE(REAL_ARGUMENT)] = "NR",
    [TYPE(TEXT_ARGUMENT)] = "NT", [TYPE(WRITE)] = "NWSH",
};

struct stream {
    struct timing_source source;
    struct map event_numbers; // From a pid and a tid to the number that its next event should have.
};

struct timing {
    struct timeline timeline;
    struct stream streams[COUNT_OF(categories)];
};

struct batch {
    struct trace *trace;
    struct timing_source *source;
    struct pb_reader events;
};

extern const struct module timing_module;

static bool read_text(struct batch *batch, uint64_t operand, string_id *ret)
{
    struct pb_reader *events = &batch->events;
    uint64_t number = operand >> 1;
    if (operand & 1) {
        if (number > (size_t)(events->end - events->next))
            return false;
        *ret = number ? trace_intern(batch->trace, (struct bytes){ events->next, (size_t)number }) : 0;
        events->next += number;
        return true;
    }
    const uint64_t *string = number ? map_find(&batch->source->ids.strings, number) : NULL;
    *ret = string ? (string_id)*string : 0;
    return string || !number;
}

static bool find_frame(const struct batch *batch, uint64_t id, row_id *ret)
{
    const uint64_t *frame = map_find(&batch->source->ids.locations, id);
    *ret = frame ? (row_id)*frame : NO_ROW;
    return *ret != NO_ROW;
}

static bool read_operand(struct batch *batch, char kind, struct timing_event *event)
{
    uint64_t number;
    string_id text;
    if (!pb_next_varint(&batch->events, &number))
        return false;
    switch (kind) {
    case 'N':
        return read_text(batch, number, &event->name);
    case 'C':
        return read_text(batch, number, &event->detail);
    case 'T':
        if (!read_text(batch, number, &text))
            return false;
        event->value = text;
        return true;
    case 'W':
        return find_frame(batch, number, &event->detail) || !number;
    case 'H':
        event->reading = (uint32_t)number;
        return number <= PB__TIMING_BATCH__READING__INITIAL;
    default:
        event->value = kind == 'S' ? pb_unzigzag(number) : real_cell(real_of_cell((int64_t)number));
        return true;
    }
}

static bool read_operands(struct batch *batch, const char *kinds, struct timing_event *event)
{
    for (; *kinds; kinds++)
        if (!read_operand(batch, *kinds, event))
            return false;
    return true;
}

// Leaves the type STOP where the events end early.
static bool read_event(struct batch *batch, Pb__TimingBatch__Kind kind, struct timing_event *event)
{
    uint64_t number;
    row_id frame;
    switch (kind) {
    case PB__TIMING_BATCH__KIND__END:
        event->type = TIMING_END;
        return true;
    case PB__TIMING_BATCH__KIND__CALL:
        event->type = TIMING_BEGIN;
        if (!pb_next_varint(&batch->events, &number) || !find_frame(batch, number, &frame))
            return false;
        event->name = stacks_function_of(batch->trace, frame)->name;
        return true;
    case PB__TIMING_BATCH__KIND__BEGIN:
        event->type = TIMING_BEGIN;
        return read_operands(batch, "NC", event);
    default:
        if (!pb_next_varint(&batch->events, &number) || number == TYPE(STOP))
            return !batch->events.damaged;
        event->type = number & 0xf;
        return number < COUNT_OF(operands_of) && read_operands(batch, operands_of[number], event);
    }
}

static void push(struct batch *batch, int64_t ts, const struct timing_event *event)
{
    bool is_short = event->type >= TIMING_BEGIN && !event->detail;
    sorter_push(&batch->trace->sorter, &batch->source->sink, ts, event,
                is_short ? offsetof(struct timing_event, detail) : sizeof *event);
}

static bool read_events(struct batch *batch, uint32_t thread, int64_t ts, uint64_t *count)
{
    for (uint64_t head; pb_next_varint(&batch->events, &head); ++*count) {
        struct timing_event event = { .thread = thread };
        if (!read_event(batch, (Pb__TimingBatch__Kind)(head & 3), &event))
            return false;
        if (event.type == TYPE(STOP))
            break;
        ts = MIN(ts + (int64_t)(head >> 2), TIME_LIMIT);
        push(batch, ts, &event);
    }
    return !batch->events.damaged;
}

static bool decode_batch(struct stream *stream, struct bytes encoded, uint64_t *events)
{
    struct timing_source *source = &stream->source;
    struct trace *trace = source->timeline->trace;
    struct pb_field fields[BATCH_FIELDS] = { 0 };
    uint32_t thread;
    if (!pb_gather(encoded, fields, BATCH_FIELDS) || fields[FIELD_THREAD].value > UINT32_MAX ||
        !stack_ids_thread_number(&source->ids, (uint32_t)fields[FIELD_THREAD].value, &thread) || thread >= MAX_THREADS)
        return false;
    const struct defined_thread *defined = &source->ids.threads.items[thread];
    uint64_t *expected = map_slot(&stream->event_numbers, (uint64_t)defined->pid << 32 | (uint32_t)defined->tid);
    trace->failed |= !expected;
    if (!expected)
        return true;

    struct batch batch = { trace, source, pb_read(fields[FIELD_EVENTS].bytes) };
    int64_t start = trace_time(trace, CLOCK_BOOTTIME, fields[FIELD_START_TIME].value);
    uint64_t count = 0;
    if (*expected != fields[FIELD_EVENT_NUMBER].value)
        push(&batch, start, &(struct timing_event){ .thread = thread, .type = TIMING_GAP });
    if (!read_events(&batch, thread, start, &count))
        return false;
    *expected = fields[FIELD_EVENT_NUMBER].value + count;
    *events += count;
    return true;
}

static bool define(struct stream *stream, struct bytes encoded)
{
    struct trace *trace = stream->source.timeline->trace;
    AUTO_PB(Pb__StackDefinitions) definitions = NULL;
    return payload_unpack(trace, encoded, &pb__stack_definitions__descriptor, &definitions) &&
           stack_ids_define(&stream->source.ids, trace, definitions);
}

static bool timing_decode(void *state, struct delivery *delivery)
{
    struct stream *stream = ((struct timing *)state)->streams;
    for (const char *const *name = timing_module.plugins; !bytes_equal_string(delivery->record.name, *name); name++)
        stream++;
    delivery->events = 0;
    struct pb_reader reader = pb_read(delivery->record.payload);
    for (struct pb_field field; pb_next(&reader, &field);) {
        if ((field.number == FIELD_DEFINITIONS && !define(stream, field.bytes)) ||
            (field.number == FIELD_BATCHES && !decode_batch(stream, field.bytes, &delivery->events)))
            return false;
    }
    return !reader.damaged;
}

static void timing_init(void *state, struct trace *trace)
{
    struct timing *timing = state;
    timeline_init(&timing->timeline, trace);
    for (size_t i = 0; i < COUNT_OF(categories); i++)
        timing_source_init(&timing->streams[i].source, &timing->timeline, categories[i]);
}

static void timing_deinit(void *state)
{
    struct timing *timing = state;
    for (size_t i = 0; i < COUNT_OF(categories); i++) {
        timing_source_deinit(&timing->streams[i].source);
        map_deinit(&timing->streams[i].event_numbers);
    }
    timeline_deinit(&timing->timeline);
}

const struct module timing_module = {
    sizeof(struct timing),   timing_init,
    timing_deinit,           .plugins = { "calls-plugin", "probe-plugin", "sections-plugin", "watch-plugin" },
    .decode = timing_decode,
};
