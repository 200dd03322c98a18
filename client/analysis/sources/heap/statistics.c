#include "client/analysis/sources/heap/statistics.h"

#include <math.h>

#include "client/analysis/track/tasks.h"

// Fields of RecordStatisticsEvent, and those that we added. Counts come in the order of its table.
enum {
    PID = 1,
    STACK,
    TYPE,
    COUNTS,
    LABEL = COUNTS + 4
};

enum {
    AT_PEAK,
    TEMPORARY,
    TID,
    NAME_OF_THREAD,
    ESTIMATES
};

struct statistic {
    uint64_t counts[4];
    struct heap_amounts totals; // With weights.
    struct heap_site site;
    uint32_t stack_id;
    int32_t pid, tid, type;
    string_id label, thread_name;
};

struct heap_statistics {
    struct trace *trace;
    struct heap_stacks *stacks;
    struct table table;
    struct sorter_sink sink;
    VEC(struct heap_amounts) latest; // Of each stack.
    struct map latest_of, pooled_threads;
};

DEFINE_TABLE(statistic_spec, "native_hook_statistic", { "id", COLUMN_ROW }, { "callchain_id" }, { "ipid" },
             { "ts", COLUMN_START }, { "type" }, { "sub_type_id" }, { "apply_count" }, { "release_count" },
             { "apply_size" }, { "release_size" }, { "last_lib_id" }, { "last_symbol_id" });

double heap_sample_weight(double size, uint32_t sample_interval)
{
    return sample_interval > 1 && size > 0 && size < sample_interval ? -1 / expm1(-size / sample_interval) : 1;
}

// Rows that name no thread get one that stands for them all.
static row_id thread_of(struct heap_statistics *statistics, const struct statistic *row, row_id ipid)
{
    struct trace *trace = statistics->trace;
    if (row->tid) {
        row_id itid = tasks_past_thread(trace, row->tid, row->pid);
        tasks_name_thread(trace, itid, row->thread_name);
        return itid;
    }
    uint64_t *pooled = map_slot(&statistics->pooled_threads, ipid);
    trace->failed |= !pooled;
    if (pooled && !*pooled) {
        *pooled = tasks_add_local_thread(trace, 0, ipid);
        tasks_name_thread(trace, (row_id)*pooled, trace_intern_string(trace, "[any thread]"));
    }
    return pooled ? (row_id)*pooled : NO_ROW;
}

static struct heap_amounts *latest_of(struct heap_statistics *statistics, const struct statistic *row, row_id ipid)
{
    uint64_t key = hash_u64((uint64_t)ipid << 32 | row->stack_id) ^ ((uint64_t)row->label << 1 | (uint64_t)row->type);
    uint64_t *number = map_slot(&statistics->latest_of, key);
    if (!number || (!*number && !vec_add(&statistics->latest))) {
        statistics->trace->failed = true;
        return NULL;
    }
    if (!*number)
        *number = statistics->latest.count;
    return &statistics->latest.items[*number - 1];
}

static void on_statistic(void *context, int64_t ts, struct bytes bytes)
{
    struct heap_statistics *statistics = context;
    struct trace *trace = statistics->trace;
    const struct statistic *row = (const void *)bytes.data;
    row_id ipid = tasks_process(trace, row->pid);
    TABLE_ADD(&statistics->table, row_cell(row->site.callchain), ipid, ts, row->type, nonzero_cell(row->label),
              row->counts[0], row->counts[1], row->counts[2], row->counts[3], nonzero_cell(row->site.file),
              nonzero_cell(row->site.symbol));
    // The other types are descriptors, threads and the like.
    struct heap_amounts *before = (uint32_t)row->type < HEAP_KINDS ? latest_of(statistics, row, ipid) : NULL;
    if (!before)
        return;
    const struct heap_amounts *now = &row->totals;
    if (now->allocations < before->allocations) // The id has come to mean another stack.
        *before = (struct heap_amounts){ 0 };
    struct heap_change change = {
        ts,
        NO_VALUE,
        (enum heap_kind)row->type,
        ipid,
        thread_of(statistics, row, ipid),
        row->site.stack,
        { now->allocations - before->allocations, now->allocated - before->allocated, now->releases - before->releases,
          now->released - before->released, now->temporary - before->temporary, now->at_peak - before->at_peak },
    };
    *before = *now;
    heap_add_interval(trace, &change);
}

bool heap_statistics_decode(struct heap_statistics *statistics, int64_t ts, struct bytes encoded,
                            uint32_t sample_interval)
{
    struct trace *trace = statistics->trace;
    struct pb_field fields[LABEL + 1] = { 0 }, added[ESTIMATES + 4] = { 0 };
    if (!pb_gather(encoded, fields, COUNT_OF(fields)) || !pb_gather_added(encoded, added, COUNT_OF(added)))
        return false;
    int32_t pid = (int32_t)fields[PID].value;
    struct statistic row = {
        .site = heap_stacks_by_id(statistics->stacks, pid, (uint32_t)fields[STACK].value),
        .stack_id = (uint32_t)fields[STACK].value,
        .pid = pid,
        .tid = (int32_t)added[TID].value,
        .type = (int32_t)fields[TYPE].value,
        .label = fields[LABEL].bytes.size ? trace_intern(trace, fields[LABEL].bytes) : 0,
        .thread_name = heap_stacks_thread_name(statistics->stacks, pid, (uint32_t)added[NAME_OF_THREAD].value),
    };
    bool has_estimates = added[ESTIMATES].value;
    // hiprofiler has a row for each size, so the mean is the size.
    double size = (double)fields[COUNTS + 2].value / (double)MAX(fields[COUNTS].value, 1), totals[4];
    double weight = row.type == HEAP_MALLOC ? heap_sample_weight(size, sample_interval) : 1;
    for (size_t i = 0; i < COUNT_OF(totals); i++) {
        row.counts[i] = fields[COUNTS + i].value;
        totals[i] = has_estimates ? (double)added[ESTIMATES + i].value : round(weight * (double)row.counts[i]);
    }
    row.totals = (struct heap_amounts){
        totals[0], totals[2], totals[1], totals[3], (double)added[TEMPORARY].value, (double)added[AT_PEAK].value
    };
    struct heap_facts *facts = heap_facts_of(trace);
    facts->is_sampled |= totals[0] != (double)row.counts[0];
    facts->lacks_temporary |= !row.tid && !trace->health->has_session;
    sorter_push(&trace->sorter, &statistics->sink, ts, &row, sizeof row);
    return true;
}

static void statistics_init(void *state, struct trace *trace)
{
    struct heap_statistics *statistics = state;
    *statistics =
        (struct heap_statistics){ trace, trace_module(trace, &heap_stacks_module), .sink = { on_statistic, state } };
    trace_add_table(trace, &statistics->table, &statistic_spec);
}

static void statistics_deinit(void *state)
{
    struct heap_statistics *statistics = state;
    vec_deinit(&statistics->latest);
    map_deinit(&statistics->latest_of);
    map_deinit(&statistics->pooled_threads);
}

const struct module heap_statistics_module = { sizeof(struct heap_statistics), statistics_init, statistics_deinit };
