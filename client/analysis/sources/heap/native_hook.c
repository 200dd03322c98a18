// nativehook: its records of allocations, mappings, releases and processes.
#include "client/analysis/sources/heap/statistics.h"
#include "client/analysis/track/tasks.h"
#include "proto/native_hook.pb-c.h"

// Members of NativeHookData.
enum member {
    SECONDS = 1,
    NANOSECONDS,
    ALLOC,
    FREE,
    MMAP,
    MUNMAP,
    TAG,
    FIRST_DICTIONARY,
    LAST_DICTIONARY = 14,
    STATISTICS,
    PROCESS = 1000
};

// Each event's field numbers; 0 where it has no such field. All start with pid, tid and address.
static const struct layout {
    uint8_t size, label, frames, thread_name, stack;
} layouts[] = {
    [ALLOC] = { 4, 0, 5, 6, 7 },
    [FREE] = { 0, 0, 4, 5, 6 },
    [MMAP] = { 5, 4, 6, 7, 8 },
    [MUNMAP] = { 4, 0, 5, 6, 7 },
};

// These two wait in the sorter.
struct waiting_event {
    uint64_t address, size;
    double weight;
    int32_t pid, tid;
    enum member member;
    string_id label, thread_name;
    struct heap_site site;
};

struct waiting_process {
    struct heap_process facts;
    int64_t start;
    int32_t pid;
    string_id name;
};

struct heap {
    struct trace *trace;
    struct heap_stacks *stacks;
    struct heap_statistics *statistics;
    struct sorter_sink event_sink, process_sink;
    const struct source *source;
    row_id unmatched;
    clockid_t clock;
    uint32_t sample_interval;
};

static void count_unmatched(struct heap *heap)
{
    struct trace *trace = heap->trace;
    if (heap->unmatched == NO_ROW)
        heap->unmatched = health_tally(trace, trace_intern_string(trace, "nativehook"),
                                       trace_intern_string(trace, "a release without its allocation"), TALLY_NOT_MATCH);
    health_count(trace, heap->unmatched, 1);
}

static void on_event(void *context, int64_t ts, struct bytes bytes)
{
    struct heap *heap = context;
    struct trace *trace = heap->trace;
    const struct waiting_event *waiting = (const void *)bytes.data;
    row_id ipid = tasks_process(trace, waiting->pid);
    if (waiting->member == TAG) {
        heap_label(trace, heap_holder(trace, HEAP_MMAP, ipid, waiting->address), waiting->label);
        return;
    }
    struct heap_event event = {
        .ts = ts,
        .kind = waiting->member <= FREE ? HEAP_MALLOC : HEAP_MMAP,
        .ipid = ipid,
        .itid = tasks_thread(trace, waiting->tid, waiting->pid),
        .address = waiting->address,
        .size = waiting->size,
        .weight = waiting->weight,
        .site = waiting->site,
        .label = waiting->label,
    };
    tasks_name_thread(trace, event.itid, waiting->thread_name);
    if (waiting->member == ALLOC || waiting->member == MMAP)
        heap_take(trace, &event);
    else if (!heap_release(trace, &event))
        count_unmatched(heap);
}

static void on_process(void *context, int64_t ts, struct bytes bytes)
{
    struct trace *trace = ((struct heap *)context)->trace;
    const struct waiting_process *process = (const void *)bytes.data;
    row_id ipid = tasks_process_started(trace, process->pid, process->start);
    tasks_name_process(trace, ipid, process->name);
    heap_describe_process(trace, ipid, &process->facts);
}

static bool decode_process(struct heap *heap, int64_t ts, struct bytes encoded)
{
    struct trace *trace = heap->trace;
    AUTO_PB(Pb__HeapProcess) message = NULL;
    if (!payload_unpack(trace, encoded, &pb__heap_process__descriptor, &message))
        return false;
    struct waiting_process process = {
        { message->attached, message->forked, message->inexact, MIN(message->peak_size, TIME_LIMIT),
          message->peak_time ? trace_time(trace, heap->clock, message->peak_time) : NO_VALUE },
        (int64_t)MIN(message->start_time, TIME_LIMIT),
        message->pid,
        trace_intern_string(trace, message->name),
    };
    sorter_push(&trace->sorter, &heap->process_sink, ts, &process, sizeof process);
    return true;
}

static string_id intern_label(struct heap *heap, const struct pb_field *field)
{
    return field->bytes.size ? trace_intern(heap->trace, field->bytes) : 0;
}

static double read_weight(const struct heap *heap, struct bytes allocation, uint64_t size)
{
    struct pb_field field = { 0 };
    pb_gather_added(allocation, &field, 1);
    double weight = real_of_cell((int64_t)field.value);
    return weight >= 1 && weight <= UINT32_MAX ? weight : heap_sample_weight((double)size, heap->sample_interval);
}

static struct waiting_event read_event(struct heap *heap, const struct pb_field *member, const struct pb_field *fields)
{
    if (member->number == TAG)
        return (struct waiting_event){ fields[1].value, .pid = (int32_t)fields[4].value, .member = TAG,
                                       .label = intern_label(heap, &fields[3]) };
    const struct layout *layout = &layouts[member->number];
    int32_t pid = (int32_t)fields[1].value;
    uint32_t stack = (uint32_t)fields[layout->stack].value;
    uint64_t size = fields[layout->size].value;
    return (struct waiting_event){
        .address = fields[3].value,
        .size = size,
        .weight = member->number == ALLOC ? read_weight(heap, member->bytes, size) : 1,
        .pid = pid,
        .tid = (int32_t)fields[2].value,
        .member = member->number,
        .label = intern_label(heap, &fields[layout->label]),
        .thread_name = heap_stacks_thread_name(heap->stacks, pid, (uint32_t)fields[layout->thread_name].value),
        .site = stack ? heap_stacks_by_id(heap->stacks, pid, stack)
                      : heap_stacks_inline(heap->stacks, pid, member->bytes, layout->frames),
    };
}

static bool decode_data(struct heap *heap, struct bytes encoded, struct delivery *delivery)
{
    struct trace *trace = heap->trace;
    struct pb_field member = { 0 }, fields[9] = { 0 };
    uint64_t stamp = 0;
    struct pb_reader reader = pb_read(encoded);
    for (struct pb_field field; pb_next(&reader, &field);) {
        if (field.number <= NANOSECONDS)
            stamp += field.value * (field.number == SECONDS ? NS_PER_S : 1);
        else if (field.number <= PROCESS)
            member = field;
    }
    if (reader.damaged)
        return false;
    if (member.number >= FIRST_DICTIONARY && member.number <= LAST_DICTIONARY)
        return heap_stacks_define(heap->stacks, &member);
    int64_t ts = stamp || delivery->ts == NO_VALUE ? trace_time(trace, heap->clock, stamp) : delivery->ts;
    if (member.number == PROCESS)
        return decode_process(heap, ts, member.bytes);
    delivery->events++;
    if (member.number == STATISTICS)
        return heap_statistics_decode(heap->statistics, ts, member.bytes, heap->sample_interval);
    if (!pb_gather(member.bytes, fields, COUNT_OF(fields)))
        return false;
    if (member.number >= ALLOC && member.number <= TAG) {
        struct waiting_event event = read_event(heap, &member, fields);
        sorter_push(&trace->sorter, &heap->event_sink, ts, &event, sizeof event);
    } else {
        health_count(trace,
                     health_tally(trace, delivery->source->name,
                                  trace_intern_format(trace, "event %u", (unsigned)member.number), TALLY_NOT_SUPPORTED),
                     1);
    }
    return true;
}

static bool heap_decode(void *state, struct delivery *delivery)
{
    ((struct heap *)state)->source = delivery->source;
    delivery->events = 0;
    struct pb_reader reader = pb_read(delivery->record.payload);
    for (struct pb_field field; pb_next(&reader, &field);)
        if (field.number == 1 && !decode_data(state, field.bytes, delivery))
            return false;
    return !reader.damaged;
}

static bool heap_configure(void *state, struct bytes encoded)
{
    static const struct {
        const char *name;
        clockid_t clock;
    } clocks[] = { { "boot", CLOCK_BOOTTIME },
                   { "mono", CLOCK_MONOTONIC },
                   { "mono_coarse", CLOCK_MONOTONIC },
                   { "mono_raw", CLOCK_MONOTONIC_RAW } };
    struct heap *heap = state;
    AUTO_PB(Pb__NativeHookConfig) config = NULL;
    if (!payload_unpack(heap->trace, encoded, &pb__native_hook_config__descriptor, &config))
        return false;
    for (size_t i = 0; i < COUNT_OF(clocks); i++)
        if (strcmp(config->clock, clocks[i].name) == 0)
            heap->clock = clocks[i].clock;
    heap->sample_interval = heap_facts_of(heap->trace)->sample_interval = config->sample_interval;
    if (config->filter_size > 0)
        health_note(heap->trace, "heap", "allocations of less than %d bytes were left out", config->filter_size);
    if (config->malloc_free_matching_interval)
        health_note(heap->trace, "heap", "short-lived allocations were left out (malloc_free_matching_interval)");
    return true;
}

static void heap_init(void *state, struct trace *trace)
{
    struct heap *heap = state;
    *heap = (struct heap){ trace,
                           trace_module(trace, &heap_stacks_module),
                           trace_module(trace, &heap_statistics_module),
                           .event_sink = { on_event, heap },
                           .process_sink = { on_process, heap },
                           .unmatched = NO_ROW,
                           .clock = CLOCK_REALTIME };
}

// The plugin cannot know of what was lost behind it.
static void heap_finish(void *state)
{
    const struct heap *heap = state;
    if (heap->source && heap->source->lost)
        health_warn(heap->trace, "heap",
                    "records were lost, so totals may be inexact, and released blocks may show as leaks");
}

const struct module native_hook_module = {
    .state_size = sizeof(struct heap),
    .init = heap_init,
    .plugins = { "nativehook", "hookdaemon" },
    .configure = heap_configure,
    .decode = heap_decode,
    .finish = heap_finish,
};
