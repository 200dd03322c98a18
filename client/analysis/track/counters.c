#include "client/analysis/track/counters.h"

#include "client/analysis/module.h"
#include "client/analysis/track/tasks.h"

static int64_t measure_type(const struct table *table, row_id row)
{
    return table->trace->counters->type;
}

#define DEFINE_MEASURE(variable, name)                                                                                 \
    DEFINE_TABLE(variable, name, { "type", COLUMN_TEXT, measure_type }, { "ts", COLUMN_START },                        \
                 { "dur", COLUMN_DURATION }, { "value", COLUMN_NUMBER }, { "real", COLUMN_HIDDEN_REAL },               \
                 { "filter_id" })

DEFINE_MEASURE(measure_spec, "measure");
DEFINE_MEASURE(process_measure_spec, "process_measure");
DEFINE_MEASURE(thread_measure_spec, "thread_measure");
DEFINE_MEASURE(sys_mem_measure_spec, "sys_mem_measure");
DEFINE_TABLE(filter_spec, "measure_filter", { "id", COLUMN_ROW }, { "type", COLUMN_TEXT }, { "name", COLUMN_TEXT },
             { "source_arg_set_id" });
DEFINE_TABLE(cpu_filter_spec, "cpu_measure_filter", { "id" }, { "name", COLUMN_TEXT }, { "cpu" });
DEFINE_TABLE(process_filter_spec, "process_measure_filter", { "id" }, { "name", COLUMN_TEXT }, { "ipid" });
DEFINE_TABLE(thread_filter_spec, "thread_measure_filter", { "id" }, { "name", COLUMN_TEXT }, { "itid" });
DEFINE_TABLE(sys_filter_spec, "sys_event_filter", { "id" }, { "type", COLUMN_TEXT }, { "name", COLUMN_TEXT });

static const char views[] =
    "CREATE VIEW counters AS"
    " SELECT m.ts, m.dur, f.name, m.value, c.cpu, NULL AS ipid, NULL AS pid, NULL AS process, NULL AS itid, NULL AS "
    "tid,"
    "  NULL AS thread, m.filter_id FROM measure m JOIN measure_filter f ON f.id = m.filter_id"
    "  LEFT JOIN cpu_measure_filter c ON c.id = m.filter_id"
    " UNION ALL SELECT m.ts, m.dur, f.name, m.value, NULL, p.ipid, p.pid, p.name, NULL, NULL, NULL, m.filter_id"
    "  FROM process_measure m JOIN process_measure_filter f ON f.id = m.filter_id JOIN process p ON p.id = f.ipid"
    " UNION ALL SELECT m.ts, m.dur, f.name, m.value, NULL, t.ipid, t.pid, t.process, t.itid, t.tid, t.thread, "
    "m.filter_id"
    "  FROM thread_measure m JOIN thread_measure_filter f ON f.id = m.filter_id JOIN threads t ON t.itid = f.itid"
    " UNION ALL SELECT m.ts, m.dur, f.name, m.value, NULL, NULL, NULL, NULL, NULL, NULL, NULL, m.filter_id"
    "  FROM sys_mem_measure m JOIN measure_filter f ON f.id = m.filter_id;";

static const struct {
    size_t samples, filters; // Tables, as offsets in struct counters.
} scopes[] = {
    [COUNTER_CPU] = { offsetof(struct counters, measure), offsetof(struct counters, cpu_filter) },
    [COUNTER_PROCESS] = { offsetof(struct counters, process_measure), offsetof(struct counters, process_filter) },
    [COUNTER_THREAD] = { offsetof(struct counters, thread_measure), offsetof(struct counters, thread_filter) },
    [COUNTER_MEMORY] = { offsetof(struct counters, sys_mem_measure), offsetof(struct counters, sys_filter) },
    [COUNTER_SYSTEM] = { offsetof(struct counters, measure), offsetof(struct counters, sys_filter) },
};

static struct table *table_at(struct counters *counters, size_t offset)
{
    return (void *)((char *)counters + offset);
}

row_id counters_find(struct trace *trace, enum counter_scope scope, uint32_t owner, string_id name)
{
    struct counters *counters = trace->counters;
    uint64_t key = hash_u64((uint64_t)owner << 32 | name) + scope;
    const uint64_t *known = map_find(&counters->ids, key);
    if (known)
        return (row_id)*known;
    row_id id = (row_id)counters->all.count;
    if (!vec_push(&counters->all, (struct counter){ scope, owner, name, NO_ROW }) ||
        !map_put(&counters->ids, key, id)) {
        trace->failed = true;
        return NO_ROW;
    }
    struct table *filters = table_at(counters, scopes[scope].filters);
    string_id type = trace_intern_string(trace, filters->spec->name);
    TABLE_ADD(&counters->filter, type, name, owner);
    if (filters == &counters->sys_filter)
        TABLE_ADD(filters, id, type, name);
    else
        TABLE_ADD(filters, id, name, owner);
    if (scope == COUNTER_PROCESS)
        table_set(&trace->tasks->processes, owner, PROCESS_MEM_COUNT, 1);
    return id;
}

static void add_sample(struct trace *trace, row_id id, int64_t ts, int64_t integer, int64_t real)
{
    if (id >= trace->counters->all.count)
        return;
    struct counter *counter = &trace->counters->all.items[id];
    struct table *samples = table_at(trace->counters, scopes[counter->scope].samples);
    table_close(samples, counter->last_sample, MEASURE_TS, ts);
    counter->last_sample = TABLE_ADD(samples, ts, NO_VALUE, integer, real, id);
}

void counters_add(struct trace *trace, row_id counter, int64_t ts, int64_t value)
{
    add_sample(trace, counter, ts, value, value == NO_VALUE ? real_cell((double)value) : NO_VALUE);
}

void counters_add_real(struct trace *trace, row_id counter, int64_t ts, double value)
{
    add_sample(trace, counter, ts, NO_VALUE, real_cell(value));
}

void counters_put(struct trace *trace, enum counter_scope scope, uint32_t owner, const char *name, int64_t ts,
                  int64_t value)
{
    counters_add(trace, counters_find(trace, scope, owner, trace_intern_string(trace, name)), ts, value);
}

void counters_put_real(struct trace *trace, enum counter_scope scope, uint32_t owner, const char *name, int64_t ts,
                       double value)
{
    counters_add_real(trace, counters_find(trace, scope, owner, trace_intern_string(trace, name)), ts, value);
}

static void counters_init(void *state, struct trace *trace)
{
    struct counters *counters = trace->counters = state;
    counters->type = trace_intern_string(trace, "measure");
    trace_add_table(trace, &counters->measure, &measure_spec);
    trace_add_table(trace, &counters->process_measure, &process_measure_spec);
    trace_add_table(trace, &counters->thread_measure, &thread_measure_spec);
    trace_add_table(trace, &counters->sys_mem_measure, &sys_mem_measure_spec);
    trace_add_table(trace, &counters->filter, &filter_spec);
    trace_add_table(trace, &counters->cpu_filter, &cpu_filter_spec);
    trace_add_table(trace, &counters->process_filter, &process_filter_spec);
    trace_add_table(trace, &counters->thread_filter, &thread_filter_spec);
    trace_add_table(trace, &counters->sys_filter, &sys_filter_spec);
}

static void counters_deinit(void *state)
{
    struct counters *counters = state;
    vec_deinit(&counters->all);
    map_deinit(&counters->ids);
}

const struct module counters_module = { sizeof(struct counters), counters_init, counters_deinit, views };
