#include "client/analysis/run/merge.h"

#include "client/analysis/module.h"
#include "client/analysis/run/links.h"
#include "client/analysis/track/heap.h"
#include "client/analysis/track/samples.h"
#include "client/analysis/track/tasks.h"

// These have no device: trackers fill them, and keep once what several devices have in common.
static const char shared_tables[] = "data_dict trace_range stack_module stack_function stack_frame stack_node"
                                    " perf_event perf_report perf_callchain perf_files";

// One table of the merged trace. Its last two columns are computed from where each member's rows begin.
struct merged_table {
    struct table_spec spec;
    struct column_spec *columns;
    struct link *links;
    struct table *table;
    VEC(row_id) firsts; // By member.
    row_id next_row;    // Without `skipped`. It counts also while the table is not wanted, so ids are always the same.
    bool is_wanted;
    row_id skipped; // 1 where row 0 is the idle task, which all devices share.
};

struct owner {
    string_id device;
    uint32_t repeat;
};

struct merge {
    struct survey survey;
    VEC(struct merged_table) tables; // They do not move.
    VEC(struct owner) owners;
    struct buf views;
    bool wants_stacks;
    int64_t callchains;
};

// A member on its way in. The vectors say what its ids have become.
struct arrival {
    struct merge *merge;
    struct trace *to, *from;
    const struct run_clock *clock;
    string_id *strings; // 0 until it is needed.
    struct stack_rows stacks;
    struct map events;
    int64_t first_callchain;
};

extern const struct module merge_module;

static struct owner owner_of(const struct table *table, row_id row)
{
    const struct merged_table *merged = CONTAINER_OF(table->spec, struct merged_table, spec);
    const struct merge *merge = CONTAINER_OF(table->trace->survey, struct merge, survey);
    size_t low = 0, high = merged->firsts.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (merged->firsts.items[middle] <= row)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? merge->owners.items[low - 1] : (struct owner){ 0 };
}

static int64_t device_of(const struct table *table, row_id row)
{
    return nonzero_cell(owner_of(table, row).device);
}

static int64_t repeat_of(const struct table *table, row_id row)
{
    return nonzero_cell(owner_of(table, row).repeat);
}

// Computed columns become stored ones, since what they are computed from stays behind.
static bool adopt_table(struct merged_table *merged, struct table *table)
{
    const struct table_spec *usual = table->spec;
    unsigned count = usual->column_count;
    merged->columns = calloc(count + 2, sizeof *merged->columns);
    merged->links = calloc(count, sizeof *merged->links);
    if (!merged->columns || !merged->links)
        return false;
    int64_t idle[16] = { 0 };
    size_t stored = 0;
    for (unsigned i = 0; i < count; i++) {
        const struct column_spec *column = &usual->columns[i];
        merged->columns[i] =
            (struct column_spec){ strcmp(column->name, "device") == 0 ? "local_device" : column->name, column->type };
        merged->links[i] = link_of(usual, i);
        if (column->type != COLUMN_ROW && stored < COUNT_OF(idle))
            idle[stored++] = table_get(table, 0, i);
    }
    merged->columns[count] = (struct column_spec){ "device", COLUMN_TEXT, device_of };
    merged->columns[count + 1] = (struct column_spec){ "repeat", COLUMN_INT, repeat_of };
    merged->spec = (struct table_spec){ usual->name, merged->columns, count + 2 };
    merged->table = table;
    merged->skipped = table->count;
    table_deinit(table);
    *table = (struct table){ &merged->spec, table->trace, table->next };
    return !merged->skipped || table_add(table, idle, stored) == 0;
}

static struct sonde_error *choose_tables(struct merge *merge, struct trace *trace, const char *sql)
{
    SCOPED(buf) text = { 0 };
    TRY(sql && *sql ? merge_expand_views(trace, sql, &text) : NULL);
    const char *words = buf_string(&text);
    merge->wants_stacks = !sql || strcasestr(words, "stack_") || strcasestr(words, "perf_") ||
                          strcasestr(words, "native_hook") || strcasestr(words, "heap_") ||
                          merge_mentions(words, "watch_hit");
    bool wants_all = !sql || merge_mentions(sql, "data_dict");
    VEC_EACH(merged, &merge->tables)
        merged->is_wanted = wants_all || merge_mentions(words, merged->spec.name);
    merge->wants_stacks |= wants_all;
    return NULL;
}

struct sonde_error *merge_create(const struct sonde_run *run, const char *sql, struct trace **ret)
{
    AUTO(trace) trace = NULL;
    TRY(trace_create(&trace));
    struct merge *merge = trace_module(trace, &merge_module);
    size_t count = 0;
    for (const struct table *table = trace->tables; table; table = table->next)
        count++;
    if (!vec_reserve(&merge->tables, count))
        return sonde_error_no_memory();
    for (struct table *table = trace->tables; table; table = table->next)
        if (!merge_mentions(shared_tables, table->spec->name) && !adopt_table(vec_add(&merge->tables), table))
            return sonde_error_no_memory();
    survey_init(trace->survey = &merge->survey, trace, run);
    merge_append_views(&merge->views);
    trace->more_views = buf_string(&merge->views);
    TRY(merge->views.failed ? sonde_error_no_memory() : choose_tables(merge, trace, sql));
    *ret = TAKE(trace);
    return NULL;
}

static void arrival_deinit(struct arrival *arrival)
{
    free(arrival->strings);
    stack_rows_deinit(&arrival->stacks);
    map_deinit(&arrival->events);
}

static const struct merged_table *table_named(const struct merge *merge, const char *name)
{
    VEC_EACH(merged, &merge->tables)
        if (strcmp(merged->spec.name, name) == 0)
            return merged;
    return NULL;
}

// A link, with the table that it names looked up.
struct route {
    enum link_kind kind;
    const struct merged_table *target;
};

static struct route route_of(const struct arrival *arrival, struct link link)
{
    return (struct route){ link.kind, link.kind == LINK_ROW ? table_named(arrival->merge, link.table) : NULL };
}

static int64_t moved_row(const struct merged_table *target, int64_t row)
{
    return row < target->skipped ? row : row - target->skipped + target->firsts.items[target->firsts.count - 1];
}

static int64_t moved_text(struct arrival *arrival, int64_t id)
{
    if (id <= 0 || (uint64_t)id >= arrival->from->strings.all.count)
        return id;
    if (!arrival->strings[id])
        arrival->strings[id] = trace_intern(arrival->to, strings_bytes(&arrival->from->strings, (string_id)id));
    return arrival->strings[id];
}

// `cell` is not NULL. `start` is the row's time on the device.
static int64_t moved(struct arrival *arrival, struct route route, int64_t cell, int64_t start)
{
    const struct stack_rows *stacks = &arrival->stacks;
    const uint64_t *event;
    switch (route.kind) {
    case LINK_TEXT:
        return moved_text(arrival, cell);
    case LINK_TIME:
        return run_host_time(arrival->clock, cell);
    case LINK_DURATION:
        if (start == NO_VALUE || cell < 0 || cell > TIME_LIMIT)
            return cell;
        return run_host_time(arrival->clock, start + cell) - run_host_time(arrival->clock, start);
    case LINK_ROW:
        return route.target && cell < NO_ROW ? moved_row(route.target, cell) : cell;
    case LINK_STACK:
        return (uint64_t)cell < stacks->nodes.count ? row_cell(stacks->nodes.items[cell]) : NO_VALUE;
    case LINK_FRAME:
        return (uint64_t)cell < stacks->frames.count ? row_cell(stacks->frames.items[cell]) : NO_VALUE;
    case LINK_EVENT:
        return (event = map_find(&arrival->events, (uint64_t)cell)) ? (int64_t)*event : NO_VALUE;
    case LINK_CALLCHAIN:
        arrival->merge->callchains = MAX(arrival->merge->callchains, arrival->first_callchain + cell + 1);
        return arrival->first_callchain + cell;
    default:
        return cell;
    }
}

static void copy_column(struct arrival *arrival, const struct merged_table *merged, const struct table *from,
                        unsigned column)
{
    struct link link = merged->links[column];
    struct route route = route_of(arrival, link);
    bool varies = link_varies(from->spec, column);
    int start = link.kind == LINK_DURATION ? table_column_of_type(from, COLUMN_START) : -1;
    // Of the idle task only the name is taken.
    for (row_id row = link.kind == LINK_TEXT ? 0 : merged->skipped; row < from->count; row++) {
        int64_t cell = table_get(from, row, column);
        if (cell == NO_VALUE)
            continue;
        struct link own = varies ? link_at(from, row, column) : link;
        if (own.kind != link.kind || own.table != link.table)
            route = route_of(arrival, link = own);
        table_set(merged->table, (row_id)moved_row(merged, row), column,
                  moved(arrival, route, cell, start < 0 ? NO_VALUE : table_get(from, row, (unsigned)start)));
    }
}

static void copy_table(struct arrival *arrival, const struct merged_table *merged)
{
    const struct table *from = trace_table(arrival->from, merged->spec.name);
    for (row_id row = merged->skipped; row < from->count; row++)
        table_add(merged->table, NULL, 0);
    for (unsigned column = 0; column < from->spec->column_count; column++)
        if (from->spec->columns[column].type != COLUMN_ROW)
            copy_column(arrival, merged, from, column);
}

// What the heap's flame graphs need besides the tables.
static void copy_heap_facts(struct arrival *arrival)
{
    struct heap_facts *to = heap_facts_of(arrival->to);
    const struct heap_facts *from = heap_facts_of(arrival->from);
    to->is_recorded |= from->is_recorded;
    to->is_sampled |= from->is_sampled;
    to->lacks_temporary |= from->lacks_temporary;
    for (enum heap_kind kind = 0; kind < HEAP_KINDS; kind++)
        to->has_kind[kind] |= from->has_kind[kind];
    TABLE_EACH(ipid, &arrival->from->tasks->processes) {
        int64_t peak = heap_true_peak_time(arrival->from, ipid);
        if (peak != NO_VALUE)
            heap_describe_process(arrival->to, (row_id)moved_row(table_named(arrival->merge, "process"), ipid),
                                  &(struct heap_process){ .peak_size = 1, run_host_time(arrival->clock, peak) });
    }
}

struct sonde_error *merge_add(struct trace *trace, struct sonde_run *run, const struct run_member *member,
                              struct trace *from, bool with_figures)
{
    struct merge *merge = trace_module(trace, &merge_module);
    TRY(survey_add(&merge->survey, run, member, from, with_figures));
    if (!from)
        return NULL;
    SCOPED(arrival) arrival = { merge, trace, from, &member->clock, .first_callchain = merge->callchains };
    struct owner owner = { trace_intern_string(trace, member->facts.device), member->facts.repeat };
    if (!(arrival.strings = calloc(from->strings.all.count + 1, sizeof(string_id))) || !vec_push(&merge->owners, owner))
        return sonde_error_no_memory();
    VEC_EACH(merged, &merge->tables) {
        if (!vec_push(&merged->firsts, merged->next_row + merged->skipped))
            return sonde_error_no_memory();
        merged->next_row += trace_table(from, merged->spec.name)->count - merged->skipped;
    }
    if (merge->wants_stacks) {
        if (!stacks_adopt(trace, from, &arrival.stacks) ||
            !samples_adopt(trace, from, arrival.stacks.nodes.items, &arrival.events))
            return sonde_error_no_memory();
        copy_heap_facts(&arrival);
    }
    VEC_EACH(merged, &merge->tables)
        if (merged->is_wanted)
            copy_table(&arrival, merged);
    if (from->start != NO_VALUE) {
        trace_cover(trace, MIN(member->origin, run_host_time(&member->clock, from->start)));
        trace_cover(trace, run_host_time(&member->clock, from->end));
    }
    return trace->failed ? sonde_error_no_memory() : NULL;
}

struct sonde_error *merge_finish(struct trace *trace)
{
    TRY(survey_finish(trace->survey));
    return trace_publish(trace);
}

struct sonde_error *merge_members(struct sonde_run *run, struct run_member *members, size_t count, const char *sql,
                                  struct trace **ret)
{
    AUTO(trace) merged = NULL;
    TRY(merge_create(run, sql, &merged));
    for (struct run_member *member = members; member < members + count; member++) {
        AUTO(trace) trace = NULL;
        TRY(run_load(run, member, &trace));
        TRY(merge_add(merged, run, member, trace, count == run->members.count));
    }
    TRY(merge_finish(merged));
    *ret = TAKE(merged);
    return NULL;
}

static void merge_deinit(void *state)
{
    struct merge *merge = state;
    VEC_EACH(merged, &merge->tables) {
        free(merged->columns);
        free(merged->links);
        vec_deinit(&merged->firsts);
    }
    vec_deinit(&merge->tables);
    vec_deinit(&merge->owners);
    buf_deinit(&merge->views);
    survey_deinit(&merge->survey);
}

const struct module merge_module = { sizeof(struct merge), .deinit = merge_deinit };
