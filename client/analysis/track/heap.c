#include "client/analysis/track/heap.h"

#include <math.h>

#include "client/analysis/module.h"
#include "client/analysis/track/counters.h"
#include "client/analysis/track/tasks.h"
#include "common/stack/address_space.h"

enum {
    SMALLEST_PAGE = 4096,
    LISTED_PROCESSES = 5,
};

enum {
    EVENT_IPID = 2,
    EVENT_ITID,
    EVENT_TYPE,
    EVENT_LABEL,
    EVENT_START,
    EVENT_END,
    EVENT_DUR,
    EVENT_SIZE = 10,
    EVENT_CURRENT_SIZE_DUR = 12,
    EVENT_STACK = 15,
    EVENT_WEIGHT,
    EVENT_ORIGIN,
    EVENT_TEMPORARY,
};

enum {
    INTERVAL_TS,
    INTERVAL_KIND,
    INTERVAL_IPID,
    INTERVAL_ITID,
    INTERVAL_STACK,
    INTERVAL_AMOUNTS,
};

struct process {
    struct map blocks;             // From an address to a row.
    struct address_space mappings; // A mapping's `module` is its row.
    double live[HEAP_KINDS];
    struct heap_process facts;
    bool is_described;
};

struct heap {
    struct trace *trace;
    struct table events, intervals, process_table;
    struct heap_facts facts;
    VEC(struct process) processes; // By ipid.
    VEC(row_id) newest_block;      // By itid, plus one.
    struct map still_mapped;       // From a row to its bytes.
    uint64_t bytes[HEAP_KINDS];    // Of all processes, without weights.
    row_id last[HEAP_KINDS];
    string_id take_names[HEAP_KINDS], release_names[HEAP_KINDS], kind_names[HEAP_KINDS], counter_names[HEAP_KINDS];
};

extern const struct module heap_module;

DEFINE_TABLE(event_spec, "native_hook", { "id", COLUMN_ROW }, { "callchain_id" }, { "ipid" }, { "itid" },
             { "event_type", COLUMN_TEXT }, { "sub_type_id" }, { "start_ts", COLUMN_START }, { "end_ts" },
             { "dur", COLUMN_DURATION }, { "addr" }, { "heap_size" }, { "all_heap_size" }, { "current_size_dur" },
             { "last_lib_id" }, { "last_symbol_id" }, { "stack_id" }, { "weight", COLUMN_REAL }, { "origin_id" },
             { "temporary" });
DEFINE_TABLE(interval_spec, "heap_interval", { "ts", COLUMN_START }, { "kind", COLUMN_TEXT }, { "ipid" }, { "itid" },
             { "stack_id" }, { "allocations" }, { "allocated" }, { "releases" }, { "released" }, { "temporary" },
             { "at_peak" });
DEFINE_TABLE(process_spec, "heap_process", { "ipid" }, { "attached" }, { "forked" }, { "inexact" }, { "peak_size" },
             { "peak_ts" });

static const char views[] =
    "CREATE VIEW allocations AS SELECT h.id, h.start_ts AS ts, h.dur, h.event_type, h.addr, h.heap_size AS size,"
    " t.itid, t.tid, t.thread, t.ipid, t.pid, t.process, s.data AS function, f.data AS file, h.callchain_id,"
    " h.stack_id, coalesce(h.weight, 1) AS weight FROM native_hook h"
    " LEFT JOIN threads t ON t.itid = h.itid LEFT JOIN data_dict s ON s.id = h.last_symbol_id"
    " LEFT JOIN data_dict f ON f.id = h.last_lib_id WHERE h.event_type IN ('AllocEvent', 'MmapEvent');"
    "CREATE VIEW heap_changes AS SELECT ts, kind, ipid, itid, stack_id, allocations, allocated, releases, released"
    " FROM heap_interval UNION ALL SELECT ts, kind, ipid, itid, stack_id, takes * weight, takes * weight * size,"
    " (NOT takes) * weight, (NOT takes) * weight * size FROM (SELECT h.start_ts AS ts,"
    " iif(o.event_type = 'AllocEvent', 'malloc', 'mmap') AS kind, o.ipid, o.itid, o.stack_id, h.heap_size AS size,"
    " h.origin_id IS NULL AS takes, coalesce(o.weight, 1) AS weight FROM native_hook h"
    " JOIN native_hook o ON o.id = coalesce(h.origin_id, h.id));";

static struct heap *heap_of(const struct trace *trace)
{
    return trace_module(trace, &heap_module);
}

struct heap_facts *heap_facts_of(const struct trace *trace)
{
    return &heap_of(trace)->facts;
}

int64_t heap_whole(double value)
{
    return llround(fmax(fmin(value, (double)TIME_LIMIT), (double)-TIME_LIMIT));
}

static double weight_of(const struct heap *heap, row_id row)
{
    int64_t cell = table_get(&heap->events, row, EVENT_WEIGHT);
    return cell == NO_VALUE ? 1 : real_of_cell(cell);
}

// The timeline has a sample for each millisecond with a change, of the size at its end.
static void grow(struct heap *heap, const struct heap_change *where, double bytes)
{
    struct trace *trace = heap->trace;
    struct process *process = TRACE_SLOT(trace, &heap->processes, where->ipid);
    row_id counter = counters_find(trace, COUNTER_PROCESS, where->ipid, heap->counter_names[where->kind]);
    if (!process || counter == NO_ROW)
        return;
    heap->facts.is_recorded = heap->facts.has_kind[where->kind] = true;
    int64_t live = heap_whole(process->live[where->kind] += bytes);
    struct table *samples = &trace->counters->process_measure;
    row_id last = trace->counters->all.items[counter].last_sample;
    if (table_has(samples, last) && where->ts - table_get(samples, last, MEASURE_TS) < (int64_t)NS_PER_MS)
        table_set(samples, last, MEASURE_VALUE, live);
    else
        counters_add(trace, counter, where->ts, live);
}

// `origin` is NO_ROW unless it is a release.
static row_id add_event(struct heap *heap, const struct heap_event *event, uint64_t size, row_id origin)
{
    bool takes = origin == NO_ROW;
    enum heap_kind kind = event->kind;
    double weight = takes ? event->weight : weight_of(heap, origin);
    heap->bytes[kind] += takes ? size : -size;
    grow(heap, &(struct heap_change){ event->ts, .kind = kind, .ipid = event->ipid },
         (takes ? weight : -weight) * (double)size);
    if (table_has(&heap->events, heap->last[kind]))
        table_set(&heap->events, heap->last[kind], EVENT_CURRENT_SIZE_DUR,
                  event->ts - table_get(&heap->events, heap->last[kind], EVENT_START));
    const struct heap_site *site = &event->site;
    return heap->last[kind] =
               TABLE_ADD(&heap->events, row_cell(site->callchain), event->ipid, event->itid,
                         (takes ? heap->take_names : heap->release_names)[kind], nonzero_cell(event->label), event->ts,
                         NO_VALUE, takes ? NO_VALUE : 0, event->address, size, heap->bytes[kind], NO_VALUE,
                         nonzero_cell(site->file), nonzero_cell(site->symbol), row_cell(site->stack),
                         weight == 1 ? NO_VALUE : real_cell(weight), row_cell(origin));
}

static void end_row(struct heap *heap, row_id row, int64_t ts)
{
    int64_t start = table_get(&heap->events, row, EVENT_START);
    table_set(&heap->events, row, EVENT_END, ts);
    table_set(&heap->events, row, EVENT_DUR, start == NO_VALUE ? NO_VALUE : MAX(ts - start, 0));
}

static bool release_block(struct heap *heap, struct process *process, const struct heap_event *event)
{
    const uint64_t *live = map_find(&process->blocks, event->address);
    if (!live)
        return false;
    row_id origin = (row_id)*live;
    map_remove(&process->blocks, event->address);
    row_id row = add_event(heap, event, (uint64_t)table_get(&heap->events, origin, EVENT_SIZE), origin);
    end_row(heap, origin, event->ts);
    if (event->itid < heap->newest_block.count && heap->newest_block.items[event->itid] == origin + 1)
        table_set(&heap->events, row, EVENT_TEMPORARY, 1);
    return true;
}

static uint64_t end_of(uint64_t address, uint64_t size)
{
    return address + MIN(size, UINT64_MAX - address);
}

static bool release_range(struct heap *heap, struct process *process, const struct heap_event *event)
{
    struct address_space *space = &process->mappings;
    uint64_t start = event->address, end = end_of(end_of(start, event->size), -event->size % SMALLEST_PAGE);
    size_t first = address_space_first_above(space, start), next = first;
    for (; start < end && next < space->mappings.count && space->mappings.items[next].start < end; next++) {
        const struct mapping *mapping = &space->mappings.items[next];
        row_id origin = (row_id)(uintptr_t)mapping->module;
        struct heap_event part = *event;
        part.address = MAX(start, mapping->start);
        uint64_t size = MIN(end, mapping->end) - part.address, *left = map_find(&heap->still_mapped, origin);
        add_event(heap, &part, size, origin);
        if (left && !(*left -= size)) {
            end_row(heap, origin, event->ts);
            map_remove(&heap->still_mapped, origin);
        }
    }
    if (next == first)
        return false;
    // Cover the range with one mapping, which splits the others, and take that out.
    if (address_space_map(space, (struct mapping){ start, end, .module = heap })) {
        size_t cover = address_space_first_above(space, start);
        vec_remove(&space->mappings, cover);
    } else {
        heap->trace->failed = true;
    }
    return true;
}

bool heap_release(struct trace *trace, const struct heap_event *event)
{
    struct heap *heap = heap_of(trace);
    struct process *process = TRACE_SLOT(trace, &heap->processes, event->ipid);
    return process && (event->kind == HEAP_MALLOC ? release_block : release_range)(heap, process, event);
}

void heap_take(struct trace *trace, const struct heap_event *event)
{
    struct heap *heap = heap_of(trace);
    struct process *process = TRACE_SLOT(trace, &heap->processes, event->ipid);
    row_id *newest = TRACE_SLOT(trace, &heap->newest_block, event->itid);
    if (!process || !newest)
        return;
    if (event->kind == HEAP_MALLOC)
        *newest = 0;
    // An address that is handed out again has been released, whether that was seen or not.
    struct heap_event unseen = *event;
    unseen.site = NO_HEAP_SITE;
    unseen.label = 0;
    (event->kind == HEAP_MALLOC ? release_block : release_range)(heap, process, &unseen);
    heap->facts.is_sampled |= event->weight != 1;
    row_id row = add_event(heap, event, event->size, NO_ROW);
    if (event->kind == HEAP_MALLOC) {
        *newest = row + 1;
        trace->failed |= !map_put(&process->blocks, event->address, row);
        return;
    }
    struct mapping mapping = { event->address, end_of(event->address, event->size),
                               .module = (void *)(uintptr_t)row }; // NOLINT(performance-no-int-to-ptr)
    trace->failed |= !address_space_map(&process->mappings, mapping) ||
                     !map_put(&heap->still_mapped, row, mapping.end - mapping.start);
}

row_id heap_holder(const struct trace *trace, enum heap_kind kind, row_id ipid, uint64_t address)
{
    const struct heap *heap = heap_of(trace);
    if (ipid >= heap->processes.count)
        return NO_ROW;
    const struct process *process = &heap->processes.items[ipid];
    if (kind == HEAP_MALLOC) {
        const uint64_t *row = map_find(&process->blocks, address);
        return row ? (row_id)*row : NO_ROW;
    }
    const struct mapping *mapping = address_space_find(&process->mappings, address);
    return mapping ? (row_id)(uintptr_t)mapping->module : NO_ROW;
}

void heap_label(struct trace *trace, row_id holder, string_id label)
{
    table_set(&heap_of(trace)->events, holder, EVENT_LABEL, nonzero_cell(label));
}

void heap_add_interval(struct trace *trace, const struct heap_change *change)
{
    struct heap *heap = heap_of(trace);
    const struct heap_amounts *amounts = &change->amounts;
    grow(heap, change, amounts->allocated - amounts->released);
    TABLE_ADD(&heap->intervals, change->ts, heap->kind_names[change->kind], change->ipid, change->itid,
              row_cell(change->stack), heap_whole(amounts->allocations), heap_whole(amounts->allocated),
              heap_whole(amounts->releases), heap_whole(amounts->released), heap_whole(amounts->temporary),
              heap_whole(amounts->at_peak));
}

void heap_describe_process(struct trace *trace, row_id ipid, const struct heap_process *news)
{
    struct heap *heap = heap_of(trace);
    struct process *process = TRACE_SLOT(trace, &heap->processes, ipid);
    if (!process)
        return;
    // An exec begins anew, but what was said before still holds for the process.
    struct heap_process *facts = &process->facts;
    if (!process->is_described || news->peak_size >= facts->peak_size) {
        facts->peak_size = news->peak_size;
        facts->peak_ts = news->peak_ts;
    }
    facts->attached |= news->attached;
    facts->forked |= news->forked;
    facts->inexact |= news->inexact;
    process->is_described = heap->facts.is_recorded = true;
}

int64_t heap_true_peak_time(const struct trace *trace, row_id ipid)
{
    const struct heap *heap = heap_of(trace);
    return ipid < heap->processes.count && heap->processes.items[ipid].is_described
               ? heap->processes.items[ipid].facts.peak_ts
               : NO_VALUE;
}

static struct heap_change event_change(const struct heap *heap, row_id row)
{
    const struct table *table = &heap->events;
    row_id origin = table_get_row(table, row, EVENT_ORIGIN), taken = origin == NO_ROW ? row : origin;
    double weight = weight_of(heap, row), bytes = weight * (double)(uint64_t)table_get(table, row, EVENT_SIZE);
    string_id type = table_get_text(table, row, EVENT_TYPE);
    bool is_mmap = type == heap->take_names[HEAP_MMAP] || type == heap->release_names[HEAP_MMAP];
    struct heap_change change = { table_get(table, row, EVENT_START),      table_get(table, taken, EVENT_START),
                                  is_mmap ? HEAP_MMAP : HEAP_MALLOC,       table_get_row(table, row, EVENT_IPID),
                                  table_get_row(table, taken, EVENT_ITID), table_get_row(table, taken, EVENT_STACK) };
    if (origin == NO_ROW)
        change.amounts = (struct heap_amounts){ .allocations = weight, .allocated = bytes };
    else
        change.amounts = (struct heap_amounts){ .releases = weight,
                                                .released = bytes,
                                                .temporary = table_get(table, row, EVENT_TEMPORARY) == 1 ? weight : 0 };
    return change;
}

static struct heap_change interval_change(const struct heap *heap, row_id row)
{
    const struct table *table = &heap->intervals;
    double values[6];
    for (unsigned i = 0; i < COUNT_OF(values); i++)
        values[i] = (double)table_get(table, row, INTERVAL_AMOUNTS + i);
    return (struct heap_change){
        .ts = table_get(table, row, INTERVAL_TS),
        .origin_ts = NO_VALUE,
        .kind = table_get_text(table, row, INTERVAL_KIND) == heap->kind_names[HEAP_MMAP] ? HEAP_MMAP : HEAP_MALLOC,
        .ipid = table_get_row(table, row, INTERVAL_IPID),
        .itid = table_get_row(table, row, INTERVAL_ITID),
        .stack = table_get_row(table, row, INTERVAL_STACK),
        .amounts = { values[0], values[1], values[2], values[3], values[4], values[5] },
    };
}

bool heap_next_change(const struct trace *trace, uint64_t *position, struct heap_change *ret)
{
    const struct heap *heap = heap_of(trace);
    uint64_t events = heap->events.count;
    row_id row = table_next(&heap->events, (row_id)MIN(*position, events));
    if (row < events) {
        *ret = event_change(heap, row);
        *position = (uint64_t)row + 1;
        return true;
    }
    row = table_next(&heap->intervals, (row_id)(MAX(*position, events) - events));
    if (row >= heap->intervals.count)
        return false;
    *ret = interval_change(heap, row);
    *position = events + row + 1;
    return true;
}

static void check_health(struct heap *heap, row_id ipid, unsigned *listed)
{
    struct trace *trace = heap->trace;
    const struct heap_process *facts = &heap->processes.items[ipid].facts;
    const char *name = strings_get(&trace->strings, table_get_text(&trace->tasks->processes, ipid, PROCESS_NAME));
    const char *who = "of further processes";
    if ((facts->attached || facts->inexact) && ++*listed <= LISTED_PROCESSES)
        who = strings_get(&trace->strings,
                          trace_intern_format(trace, "of %s (pid %d)", name ? name : "a process",
                                              (int)table_get(&trace->tasks->processes, ipid, PROCESS_PID)));
    if (facts->attached)
        health_note(trace, "heap", "earlier allocations %s are unknown: it was running before the recording", who);
    if (facts->inexact)
        health_warn(trace, "heap", "the totals %s are inexact: events were dropped; set blocked, or raise smb_pages",
                    who);
    if (facts->forked)
        health_note(trace, "heap", "what a forked process inherited is counted in its parent alone");
}

static void heap_finish(void *state)
{
    struct heap *heap = state;
    unsigned listed = 0;
    for (row_id ipid = 0; ipid < heap->processes.count; ipid++) {
        const struct heap_process *facts = &heap->processes.items[ipid].facts;
        if (!heap->processes.items[ipid].is_described)
            continue;
        TABLE_ADD(&heap->process_table, ipid, facts->attached, facts->forked, facts->inexact, facts->peak_size,
                  facts->peak_ts);
        check_health(heap, ipid, &listed);
    }
    heap->facts.lacks_temporary |= heap->facts.is_sampled;
    if (heap->facts.is_sampled)
        health_note(heap->trace, "heap", "allocations were sampled, so counts and bytes are estimates");
}

static void heap_init(void *state, struct trace *trace)
{
    static const char *const names[HEAP_KINDS][4] = {
        [HEAP_MALLOC] = { "AllocEvent", "FreeEvent", "malloc", "heap.malloc_bytes" },
        [HEAP_MMAP] = { "MmapEvent", "MunmapEvent", "mmap", "heap.mmap_bytes" },
    };
    struct heap *heap = state;
    heap->trace = trace;
    trace_add_table(trace, &heap->events, &event_spec);
    trace_add_table(trace, &heap->intervals, &interval_spec);
    trace_add_table(trace, &heap->process_table, &process_spec);
    for (size_t kind = 0; kind < HEAP_KINDS; kind++) {
        heap->last[kind] = NO_ROW;
        heap->take_names[kind] = trace_intern_string(trace, names[kind][0]);
        heap->release_names[kind] = trace_intern_string(trace, names[kind][1]);
        heap->kind_names[kind] = trace_intern_string(trace, names[kind][2]);
        heap->counter_names[kind] = trace_intern_string(trace, names[kind][3]);
    }
}

static void heap_deinit(void *state)
{
    struct heap *heap = state;
    VEC_EACH(process, &heap->processes) {
        map_deinit(&process->blocks);
        address_space_deinit(&process->mappings);
    }
    vec_deinit(&heap->processes);
    vec_deinit(&heap->newest_block);
    map_deinit(&heap->still_mapped);
}

const struct module heap_module = { sizeof(struct heap), heap_init, heap_deinit, views, .finish = heap_finish };
