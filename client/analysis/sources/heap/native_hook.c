// nativehook: allocations and mappings paired with their releases, and per-stack statistics.
#include "client/analysis/sources/heap/stacks.h"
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
    STATISTICS
};

enum {
    HOOK_SUB_TYPE = 5,
    HOOK_START,
    HOOK_END,
    HOOK_DUR,
    HOOK_SIZE = 10,
    HOOK_CURRENT_SIZE_DUR = 12
};

// Each event's field numbers; 0 where it has no such field. All start with pid, tid and address.
static const struct layout {
    const char *name;
    uint8_t size, label, frames, thread_name, stack;
} layouts[] = {
    [ALLOC] = { "AllocEvent", 4, 0, 5, 6, 7 },
    [FREE] = { "FreeEvent", 0, 0, 4, 5, 6 },
    [MMAP] = { "MmapEvent", 5, 4, 6, 7, 8 },
    [MUNMAP] = { "MunmapEvent", 4, 0, 5, 6, 7 },
};

struct heap_event {
    uint64_t address, size;
    int32_t pid, tid;
    enum member member;
    row_id callchain;
    string_id label, thread_name;
};

struct heap_statistic {
    uint64_t counts[4]; // In the order of the table.
    int32_t pid, type;
    row_id callchain;
    string_id label;
};

// The allocations, or the mappings.
struct pool {
    struct map live; // From a process and an address to a row.
    uint64_t bytes;
    row_id last;
};

struct heap {
    struct trace *trace;
    struct heap_stacks *stacks;
    struct table events, statistics;
    struct sorter_sink event_sink, statistic_sink;
    struct pool allocations, mappings;
    string_id names[COUNT_OF(layouts)];
    row_id unmatched;
    clockid_t clock;
};

DEFINE_TABLE(event_spec, "native_hook", { "id", COLUMN_ROW }, { "callchain_id" }, { "ipid" }, { "itid" },
             { "event_type", COLUMN_TEXT }, { "sub_type_id" }, { "start_ts", COLUMN_START }, { "end_ts" },
             { "dur", COLUMN_DURATION }, { "addr" }, { "heap_size" }, { "all_heap_size" }, { "current_size_dur" },
             { "last_lib_id" }, { "last_symbol_id" });
DEFINE_TABLE(statistic_spec, "native_hook_statistic", { "id", COLUMN_ROW }, { "callchain_id" }, { "ipid" },
             { "ts", COLUMN_START }, { "type" }, { "sub_type_id" }, { "apply_count" }, { "release_count" },
             { "apply_size" }, { "release_size" }, { "last_lib_id" }, { "last_symbol_id" });

static const char views[] =
    "CREATE VIEW allocations AS SELECT h.id, h.start_ts AS ts, h.dur, h.event_type, h.addr, h.heap_size AS size, "
    "t.itid,"
    " t.tid, t.thread, t.ipid, t.pid, t.process, s.data AS function, f.data AS file, h.callchain_id FROM native_hook h"
    " LEFT JOIN threads t ON t.itid = h.itid LEFT JOIN data_dict s ON s.id = h.last_symbol_id"
    " LEFT JOIN data_dict f ON f.id = h.last_lib_id WHERE h.event_type IN ('AllocEvent', 'MmapEvent');";

// Gives the size.
static uint64_t release(struct heap *heap, struct pool *pool, row_id row, int64_t ts)
{
    int64_t start = table_get(&heap->events, row, HOOK_START), size = table_get(&heap->events, row, HOOK_SIZE);
    table_set(&heap->events, row, HOOK_END, ts);
    table_set(&heap->events, row, HOOK_DUR, start == NO_VALUE ? NO_VALUE : MAX(ts - start, 0));
    pool->bytes -= (uint64_t)size;
    return (uint64_t)size;
}

static void on_event(void *context, int64_t ts, struct bytes bytes)
{
    struct heap *heap = context;
    struct trace *trace = heap->trace;
    const struct heap_event *event = (const void *)bytes.data;
    struct pool *pool = event->member <= FREE ? &heap->allocations : &heap->mappings;
    bool takes = event->member == ALLOC || event->member == MMAP;
    row_id ipid = tasks_process(trace, event->pid);
    uint64_t key = hash_u64(ipid) ^ event->address, size = event->size;
    const uint64_t *live = map_find(&pool->live, key);
    if (!live && !takes) {
        if (heap->unmatched == NO_ROW)
            heap->unmatched =
                health_tally(trace, trace_intern_string(trace, "nativehook"),
                             trace_intern_string(trace, "a release without its allocation"), TALLY_NOT_MATCH);
        health_count(trace, heap->unmatched, event->member != TAG);
        return;
    }
    if (event->member == TAG) {
        table_set(&heap->events, (row_id)*live, HOOK_SUB_TYPE, nonzero_cell(event->label));
        return;
    }
    // An address that is handed out again has been released, whether that was seen or not.
    uint64_t released = live ? release(heap, pool, (row_id)*live, ts) : 0;
    if (takes) {
        pool->bytes += size;
        trace->failed |= !map_put(&pool->live, key, heap->events.count);
    } else {
        size = released;
        map_remove(&pool->live, key);
    }
    row_id itid = tasks_thread(trace, event->tid, event->pid);
    tasks_name_thread(trace, itid, event->thread_name);
    if (table_has(&heap->events, pool->last))
        table_set(&heap->events, pool->last, HOOK_CURRENT_SIZE_DUR,
                  ts - table_get(&heap->events, pool->last, HOOK_START));
    struct heap_caller caller = heap_stacks_caller(heap->stacks, event->callchain);
    pool->last = TABLE_ADD(&heap->events, row_cell(event->callchain), ipid, itid, heap->names[event->member],
                           nonzero_cell(event->label), ts, NO_VALUE, takes ? NO_VALUE : 0, event->address, size,
                           pool->bytes, NO_VALUE, nonzero_cell(caller.file), nonzero_cell(caller.symbol));
}

static void on_statistic(void *context, int64_t ts, struct bytes bytes)
{
    struct heap *heap = context;
    const struct heap_statistic *row = (const void *)bytes.data;
    struct heap_caller caller = heap_stacks_caller(heap->stacks, row->callchain);
    TABLE_ADD(&heap->statistics, row_cell(row->callchain), tasks_process(heap->trace, row->pid), ts, row->type,
              nonzero_cell(row->label), row->counts[0], row->counts[1], row->counts[2], row->counts[3],
              nonzero_cell(caller.file), nonzero_cell(caller.symbol));
}

static string_id intern_label(struct heap *heap, const struct pb_field *field)
{
    return field->bytes.size ? trace_intern(heap->trace, field->bytes) : 0;
}

static struct heap_event read_event(struct heap *heap, const struct pb_field *member, const struct pb_field *fields)
{
    if (member->number == TAG)
        return (struct heap_event){ fields[1].value, fields[2].value, (int32_t)fields[4].value, .member = TAG,
                                    .label = intern_label(heap, &fields[3]) };
    const struct layout *layout = &layouts[member->number];
    int32_t pid = (int32_t)fields[1].value;
    uint32_t stack = (uint32_t)fields[layout->stack].value;
    return (struct heap_event){
        .address = fields[3].value,
        .size = fields[layout->size].value,
        .pid = pid,
        .tid = (int32_t)fields[2].value,
        .member = member->number,
        .callchain = stack ? heap_stacks_by_id(heap->stacks, pid, stack)
                           : heap_stacks_inline(heap->stacks, pid, member->bytes, layout->frames),
        .label = intern_label(heap, &fields[layout->label]),
        .thread_name = heap_stacks_thread_name(heap->stacks, pid, (uint32_t)fields[layout->thread_name].value),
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
        else if (field.number < 1000)
            member = field;
    }
    if (member.number >= FIRST_DICTIONARY && member.number <= LAST_DICTIONARY)
        return heap_stacks_define(heap->stacks, &member) && !reader.damaged;
    if (reader.damaged || !pb_gather(member.bytes, fields, COUNT_OF(fields)))
        return false;
    delivery->events++;
    int64_t ts = stamp || delivery->ts == NO_VALUE ? trace_time(trace, heap->clock, stamp) : delivery->ts;
    if (member.number == STATISTICS) {
        int32_t pid = (int32_t)fields[1].value;
        struct heap_statistic row = { { fields[4].value, fields[5].value, fields[6].value, fields[7].value },
                                      pid,
                                      (int32_t)fields[3].value,
                                      heap_stacks_by_id(heap->stacks, pid, (uint32_t)fields[2].value),
                                      intern_label(heap, &fields[8]) };
        sorter_push(&trace->sorter, &heap->statistic_sink, ts, &row, sizeof row);
    } else if (member.number >= ALLOC && member.number <= TAG) {
        struct heap_event event = read_event(heap, &member, fields);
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
    return true;
}

static void heap_init(void *state, struct trace *trace)
{
    struct heap *heap = state;
    *heap = (struct heap){ trace,
                           trace_module(trace, &heap_stacks_module),
                           .event_sink = { on_event, heap },
                           .statistic_sink = { on_statistic, heap },
                           .allocations.last = NO_ROW,
                           .mappings.last = NO_ROW,
                           .unmatched = NO_ROW,
                           .clock = CLOCK_REALTIME };
    trace_add_table(trace, &heap->events, &event_spec);
    trace_add_table(trace, &heap->statistics, &statistic_spec);
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        heap->names[i] = trace_intern_string(trace, layouts[i].name);
}

static void heap_deinit(void *state)
{
    struct heap *heap = state;
    map_deinit(&heap->allocations.live);
    map_deinit(&heap->mappings.live);
}

const struct module native_hook_module = {
    .state_size = sizeof(struct heap),
    .init = heap_init,
    .deinit = heap_deinit,
    .views = views,
    .plugins = { "nativehook", "hookdaemon" },
    .configure = heap_configure,
    .decode = heap_decode,
};
