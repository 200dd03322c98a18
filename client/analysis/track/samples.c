#include "client/analysis/track/samples.h"

#include "client/analysis/module.h"
#include "client/analysis/track/tasks.h"

extern const struct module samples_module;

static const char *const end_names[STACK_END_COUNT] = {
    [STACK_END_COMPLETE] = "complete",       [STACK_END_TRUNCATED] = "truncated",
    [STACK_END_DEPTH_LIMIT] = "depth_limit", [STACK_END_NO_UNWIND_INFO] = "no_unwind_info",
    [STACK_END_BAD_FRAME] = "bad_frame",
};

// perf_callchain repeats every caller for each stack, so its cells are looked up instead of stored.
#define CHAIN_FIELD(name, value)                                                                                       \
    static int64_t chain_##name(const struct table *table, row_id row)                                                 \
    {                                                                                                                  \
        const struct stacks *stacks = table->trace->stacks;                                                            \
        struct callchain_row link = CONTAINER_OF(table, struct samples, callchains)->callchain_rows.items[row];        \
        const struct stack_node *node = &stacks->nodes.items[link.node];                                               \
        const struct stack_frame *frame = &stacks->frames.items[node->frame];                                          \
        __attribute__((unused)) const struct stack_function *function = &stacks->functions.items[frame->function];     \
        return (value);                                                                                                \
    }
CHAIN_FIELD(id, link.stack)
CHAIN_FIELD(depth, node->depth)
CHAIN_FIELD(ip, nonzero_cell((int64_t)frame->ip))
CHAIN_FIELD(address, (int64_t)frame->address)
CHAIN_FIELD(offset, frame->start ? (int64_t)(frame->address - frame->start) : NO_VALUE)
CHAIN_FIELD(module, function->module == NO_ROW ? -1 : (int64_t)function->module)
CHAIN_FIELD(function, frame->function)
CHAIN_FIELD(name, function->name)
CHAIN_FIELD(file, nonzero_cell(frame->file))
CHAIN_FIELD(line, nonzero_cell(frame->line))

static int64_t event_count(const struct table *table, row_id row)
{
    return (int64_t)CONTAINER_OF(table, struct samples, event_table)->events.items[row].count;
}

static int64_t event_total(const struct table *table, row_id row)
{
    return CONTAINER_OF(table, struct samples, event_table)->events.items[row].total;
}

static int64_t thread_name(const struct table *table, row_id row)
{
    return table_get(&table->trace->tasks->threads, table_get_row(table, row, 4), THREAD_NAME);
}

DEFINE_TABLE(sample_spec, "perf_sample", { "id", COLUMN_ROW }, { "callchain_id" }, { "timeStamp" }, { "thread_id" },
             { "event_count" }, { "event_type_id" }, { "timestamp_trace", COLUMN_START }, { "cpu_id" },
             { "thread_state", COLUMN_TEXT }, { "itid" }, { "stack_end", COLUMN_TEXT });
DEFINE_TABLE(event_spec, "perf_event", { "event_type_id" }, { "name", COLUMN_TEXT }, { "unit", COLUMN_TEXT },
             { "off_cpu" }, { "samples", .compute = event_count }, { "total", .compute = event_total });
DEFINE_TABLE(callchain_spec, "perf_callchain", { "id", COLUMN_ROW }, { "callchain_id", .compute = chain_id },
             { "depth", .compute = chain_depth }, { "ip", .compute = chain_ip },
             { "vaddr_in_file", .compute = chain_address }, { "offset_to_vaddr", .compute = chain_offset },
             { "file_id", .compute = chain_module }, { "symbol_id", .compute = chain_function },
             { "name", .compute = chain_name }, { "source_file_id", .compute = chain_file },
             { "line_number", .compute = chain_line });
DEFINE_TABLE(files_spec, "perf_files", { "id", COLUMN_ROW }, { "file_id" }, { "serial_id", COLUMN_ROW },
             { "symbol", COLUMN_TEXT }, { "path", COLUMN_TEXT });
DEFINE_TABLE(thread_spec, "perf_thread", { "id", COLUMN_ROW }, { "thread_id" }, { "process_id" },
             { "thread_name", COLUMN_TEXT, thread_name }, { "itid" });
DEFINE_TABLE(report_spec, "perf_report", { "id", COLUMN_ROW }, { "report_type", COLUMN_TEXT },
             { "report_value", COLUMN_TEXT });

static const char views[] =
    "CREATE VIEW samples AS SELECT s.id, s.timestamp_trace AS ts, e.name AS event, s.event_count AS weight,"
    " s.cpu_id AS cpu, s.itid, t.tid, t.thread, t.pid, t.process, s.callchain_id AS stack_id, s.stack_end,"
    " k.function, k.module, k.file, k.line FROM perf_sample s JOIN perf_event e USING (event_type_id)"
    " LEFT JOIN threads t ON t.itid = s.itid LEFT JOIN stacks k ON k.stack_id = s.callchain_id;"
    "CREATE VIEW sample_frames AS SELECT c.callchain_id AS stack_id, c.depth, u.name AS function, m.name AS module,"
    " c.vaddr_in_file AS address, d.data AS file, c.line_number AS line FROM perf_callchain c"
    " JOIN stack_function u ON u.id = c.symbol_id LEFT JOIN stack_module m ON m.id = u.module_id"
    " LEFT JOIN data_dict d ON d.id = c.source_file_id;";

struct samples *samples_of(const struct trace *trace)
{
    return trace_module(trace, &samples_module);
}

void samples_describe(struct trace *trace, const char *type, string_id value)
{
    TABLE_ADD(&samples_of(trace)->reports, trace_intern_string(trace, type), value);
}

row_id samples_event(struct trace *trace, const struct sample_event *event)
{
    struct samples *samples = samples_of(trace);
    VEC_EACH(known, &samples->events)
        if (known->name == event->name && known->off_cpu == event->off_cpu)
            return (row_id)(known - samples->events.items);
    struct sample_event added = *event;
    added.report_row = samples->reports.count;
    if (!vec_push(&samples->events, added)) {
        trace->failed = true;
        return NO_ROW;
    }
    samples_describe(trace, "config_name", event->name);
    return TABLE_ADD(&samples->event_table, added.report_row, event->name,
                     trace_intern_string(trace, event->nanoseconds ? "ns" : "count"), event->off_cpu);
}

row_id samples_stack_root(struct trace *trace, enum stack_end end)
{
    if (end == STACK_END_UNKNOWN || end == STACK_END_COMPLETE)
        return NO_ROW;
    bool too_deep = end == STACK_END_TRUNCATED || end == STACK_END_DEPTH_LIMIT;
    return stacks_push_mark(trace, NO_ROW, too_deep ? STACK_TRUNCATED : STACK_BROKEN);
}

static void add_callchain(struct samples *samples, row_id stack)
{
    struct trace *trace = samples->trace;
    const struct stacks *stacks = trace->stacks;
    size_t count = stacks->nodes.items[stack].depth + 1;
    if (!vec_reserve(&samples->callchain_rows, count)) {
        trace->failed = true;
        return;
    }
    struct callchain_row *rows = samples->callchain_rows.items + samples->callchain_rows.count;
    for (row_id node = stack; node != NO_ROW; node = stacks->nodes.items[node].parent) {
        rows[stacks->nodes.items[node].depth] = (struct callchain_row){ stack, node };
        table_add(&samples->callchains, NULL, 0);
    }
    samples->callchain_rows.count += count;
    while (samples->files.count < stacks->functions.count && !samples->files.failed) {
        const struct stack_function *function = &stacks->functions.items[samples->files.count];
        TABLE_ADD(&samples->files, function->module == NO_ROW ? -1 : (int64_t)function->module, function->name,
                  stacks_module_at(trace, function->module)->path);
    }
}

// perf_sample refers to it by tid, so a tid that is used again keeps its first row.
static void add_thread(struct samples *samples, row_id itid, int64_t tid)
{
    struct trace *trace = samples->trace;
    if (LIKELY(map_find(&samples->thread_rows, (uint64_t)tid)))
        return;
    int64_t pid = table_get(&trace->tasks->processes, tasks_process_of(trace, itid), PROCESS_PID);
    trace->failed |= !map_put(&samples->thread_rows, (uint64_t)tid, TABLE_ADD(&samples->threads, tid, pid, itid));
}

void samples_add(struct samples *samples, const struct sample *sample)
{
    struct trace *trace = samples->trace;
    if (sample->event >= samples->events.count)
        return;
    struct sample_event *event = &samples->events.items[sample->event];
    uint64_t *on_cpu = TRACE_SLOT(trace, &samples->on_cpu, sample->stack);
    if (on_cpu && !*on_cpu)
        add_callchain(samples, sample->stack);
    if (on_cpu)
        *on_cpu = MAX(*on_cpu, 1) + !event->off_cpu;
    int64_t tid = table_get(&trace->tasks->threads, sample->itid, THREAD_TID);
    add_thread(samples, sample->itid, tid);
    event->count++;
    event->total = MIN(event->total, INT64_MAX - sample->weight) + sample->weight;
    samples->ends[event->imported][sample->end]++;
    TABLE_ADD(&samples->sample_table, row_cell(sample->stack), (int64_t)sample->raw_time, tid, sample->weight,
              event->report_row, sample->ts, sample->cpu, samples->state_names[event->off_cpu], row_cell(sample->itid),
              samples->end_names[sample->end]);
}

bool samples_adopt(struct trace *trace, const struct trace *from, const row_id *stacks, struct map *event_ids)
{
    struct samples *samples = samples_of(trace);
    const struct samples *theirs = samples_of(from);
    VEC_EACH(event, &theirs->events) {
        struct sample_event kind = { trace_intern_string(trace, strings_get(&from->strings, event->name)),
                                     event->nanoseconds, event->off_cpu, event->imported };
        row_id row = samples_event(trace, &kind);
        if (row == NO_ROW || !map_put(event_ids, event->report_row, samples->events.items[row].report_row))
            return false;
        struct sample_event *ours = &samples->events.items[row];
        ours->count += event->count;
        ours->total = MIN(ours->total, INT64_MAX - event->total) + event->total;
    }
    for (size_t stack = 0; stack < theirs->on_cpu.count; stack++) {
        uint64_t *listed = theirs->on_cpu.items[stack] ? TRACE_SLOT(trace, &samples->on_cpu, stacks[stack]) : NULL;
        if (listed && !*listed) {
            *listed = 1;
            add_callchain(samples, stacks[stack]);
        }
    }
    return !trace->failed;
}

static void samples_init(void *state, struct trace *trace)
{
    struct samples *samples = state;
    samples->trace = trace;
    trace_add_table(trace, &samples->sample_table, &sample_spec);
    trace_add_table(trace, &samples->event_table, &event_spec);
    trace_add_table(trace, &samples->callchains, &callchain_spec);
    trace_add_table(trace, &samples->files, &files_spec);
    trace_add_table(trace, &samples->threads, &thread_spec);
    trace_add_table(trace, &samples->reports, &report_spec);
    for (size_t i = 0; i < STACK_END_COUNT; i++)
        samples->end_names[i] = trace_intern_string(trace, end_names[i]);
    samples->state_names[false] = trace_intern_string(trace, "Running");
    samples->state_names[true] = trace_intern_string(trace, "Suspend");
}

static void samples_finish(void *state)
{
    samples_check_health(state);
}

static void samples_deinit(void *state)
{
    struct samples *samples = state;
    vec_deinit(&samples->events);
    vec_deinit(&samples->callchain_rows);
    vec_deinit(&samples->on_cpu);
    map_deinit(&samples->thread_rows);
}

const struct module samples_module = { sizeof(struct samples), samples_init, samples_deinit, views,
                                       .finish = samples_finish };
