#include "client/analysis/track/health.h"

#include <inttypes.h>

#include "client/analysis/module.h"
#include "common/units.h"

enum {
    MAX_LISTED_DAMAGE = 100
};

static const char *const state_names[] = {
    [SOURCE_RUNNING] = "running",
    [SOURCE_ENDED] = "ended",
    [SOURCE_CONTINUED] = "continued",
    [SOURCE_CUT] = "cut",
};

static const struct {
    const char *name, *severity;
} tally_types[] = {
    [TALLY_RECEIVED] = { "received", "info" },          [TALLY_DATA_LOST] = { "data_lost", "error" },
    [TALLY_NOT_MATCH] = { "not_match", "info" },        [TALLY_NOT_SUPPORTED] = { "not_supported", "warn" },
    [TALLY_INVALID_DATA] = { "invalid_data", "error" },
};

static const struct source *source_at(const struct table *table, row_id row)
{
    return table->trace->health->sources.items[row];
}

#define SOURCE_FIELD(field)                                                                                            \
    static int64_t source_##field(const struct table *table, row_id row)                                               \
    {                                                                                                                  \
        return (int64_t)MIN((uint64_t)source_at(table, row)->field, INT64_MAX);                                        \
    }
SOURCE_FIELD(records)
SOURCE_FIELD(bytes)
SOURCE_FIELD(lost)
SOURCE_FIELD(lost_at_source)
SOURCE_FIELD(damaged)
SOURCE_FIELD(decoded)

static int64_t source_events(const struct table *table, row_id row)
{
    const struct source *source = source_at(table, row);
    return source->decoded || source->counted || !source->records ? (int64_t)source->events : NO_VALUE;
}

static int64_t source_state(const struct table *table, row_id row)
{
    const struct source *source = source_at(table, row);
    const char *name = source->failed ? "failed" : state_names[source->state];
    return name ? strings_find(&table->trace->strings, bytes_of_string(name)) : NO_VALUE;
}

static int64_t tally_count(const struct table *table, row_id row)
{
    return (int64_t)table->trace->health->tallies.items[row];
}

DEFINE_TABLE(source_spec, "source", { "id", COLUMN_ROW }, { "name", COLUMN_TEXT },
             { "records", .compute = source_records }, { "bytes", .compute = source_bytes },
             { "delivered", .compute = source_events }, { "lost", .compute = source_lost },
             { "lost_at_source", .compute = source_lost_at_source }, { "damaged_records", .compute = source_damaged },
             { "decoded", .compute = source_decoded }, { "state", COLUMN_TEXT, source_state });
DEFINE_TABLE(loss_spec, "data_loss", { "id", COLUMN_ROW }, { "ts", COLUMN_START }, { "dur", COLUMN_DURATION },
             { "source", COLUMN_TEXT }, { "cpu" }, { "events" }, { "reason", COLUMN_TEXT });
DEFINE_TABLE(problem_spec, "problem", { "id", COLUMN_ROW }, { "severity", COLUMN_TEXT }, { "kind", COLUMN_TEXT },
             { "detail", COLUMN_TEXT }, { "file", COLUMN_TEXT }, { "position" });
DEFINE_TABLE(stat_spec, "stat", { "event_name", COLUMN_TEXT }, { "stat_type", COLUMN_TEXT },
             { "count", .compute = tally_count }, { "serverity", COLUMN_TEXT }, { "source", COLUMN_TEXT });
DEFINE_TABLE(meta_spec, "meta", { "name", COLUMN_TEXT }, { "value", COLUMN_TEXT });

static const char views[] =
    "CREATE VIEW loss AS SELECT ts, dur, ts - start_ts AS since_start, source, cpu, events, reason"
    " FROM data_loss, trace_range;"
    "CREATE VIEW health AS WITH finding(rank, severity, kind, detail) AS ("
    " SELECT 0, 'warning', 'loss', source || ' lost ' || iif(count(events), printf('%,d', total(events)), 'some')"
    "  || iif(total(events) = 1, ' event', ' events') || iif(count(*) > 1, printf(' in %,d gaps', count(*)), '')"
    "  || iif(count(ts), printf(' between %.3fs and %.3fs', max(min(since_start), 0) / 1e9,"
    "                           max(since_start + dur) / 1e9), '') FROM loss GROUP BY source"
    " UNION ALL SELECT 1, severity, kind, detail FROM problem"
    " UNION ALL SELECT 2, 'note', 'skipped', printf('%s: %,d of unknown kinds (%s)', source, total(count),"
    "  iif(count(*) > 4, count(*) || ' kinds; see the table stat', group_concat(event_name, ', ')))"
    "  FROM stat WHERE stat_type = 'not_supported' AND count AND source != event_name GROUP BY source"
    " UNION ALL SELECT 2, 'note', 'skipped', printf('%s: no decoder for its %,d records', name, records)"
    "  FROM source WHERE records AND NOT decoded"
    " UNION ALL SELECT 3, 'note', iif(stat_type = 'not_match', 'unmatched', 'invalid'),"
    "  printf('%s: %s (%,d)', source, event_name, count) FROM stat"
    "  WHERE stat_type IN ('not_match', 'invalid_data') AND count)"
    " SELECT severity, kind, detail FROM (SELECT * FROM finding UNION ALL SELECT -1, 'ok', 'complete',"
    "  'no loss or damage is recorded' WHERE NOT EXISTS (SELECT 1 FROM finding WHERE severity = 'warning'))"
    " ORDER BY severity = 'note', rank;";

struct source *health_source(struct trace *trace, struct bytes name)
{
    struct health *health = trace->health;
    string_id id = trace_intern(trace, name);
    const uint64_t *row = map_find(&health->source_rows, id);
    if (row)
        return health->sources.items[*row];
    struct source *source = vec_reserve(&health->sources, 1) ? malloc(sizeof *source) : NULL;
    if (!source || !map_put(&health->source_rows, id, health->sources.count)) {
        free(source);
        trace->failed = true;
        return NULL;
    }
    *source = (struct source){ .name = id, .heard = NO_VALUE, .watermark = NO_VALUE };
    TABLE_ADD(&health->source_table, id);
    return health->sources.items[health->sources.count++] = source;
}

static bool is_bookkeeping(const struct trace *trace, const struct source *source)
{
    const char *name = strings_get(&trace->strings, source->name);
    return !name || strncmp(name, RECORD_RESERVED_PREFIX, strlen(RECORD_RESERVED_PREFIX)) == 0;
}

int64_t health_lowest_watermark(const struct trace *trace)
{
    int64_t lowest = INT64_MAX;
    bool promised = false;
    VEC_EACH(item, &trace->health->sources) {
        const struct source *source = *item;
        if (!source->decoded || is_bookkeeping(trace, source))
            continue;
        promised = true;
        // A source that has only its config in a trace of ours never started.
        bool absent = source->state == SOURCE_UNTRACKED && !source->records && trace->health->has_session;
        if (source->state != SOURCE_ENDED && !source->failed && !absent)
            lowest = MIN(lowest, source->watermark);
    }
    return promised ? lowest : NO_VALUE;
}

void health_loss(struct trace *trace, struct source *source, int64_t from, int64_t to, int64_t cpu, int64_t events,
                 const char *reason)
{
    if (from == NO_VALUE || to == NO_VALUE)
        from = to = MAX(from, to);
    TABLE_ADD(&trace->health->loss, MIN(from, to), to == NO_VALUE ? NO_VALUE : to - MIN(from, to), source->name, cpu,
              events, trace_intern_string(trace, reason));
    if (events != NO_VALUE) {
        source->lost += (uint64_t)events;
        health_count(trace, health_tally(trace, source->name, source->name, TALLY_DATA_LOST), (uint64_t)events);
    }
}

void health_reach_total(struct trace *trace, struct source *source, uint64_t total, int64_t ts)
{
    // What was lost is younger than the last watermark, and may be older than the last record's stamp.
    int64_t from = source->watermark != NO_VALUE ? source->watermark : source->heard;
    if (total > source->total)
        health_loss(trace, source, from, ts, NO_VALUE, (int64_t)MIN(total - source->total, INT64_MAX), "not delivered");
    source->total = total;
}

static string_id intern_formatted(struct trace *trace, const char *format, va_list args)
{
    SCOPED(buf) text = { 0 };
    buf_vprintf(&text, format, args);
    trace->failed |= text.failed;
    return trace_intern_string(trace, buf_string(&text));
}

static void add_problem(struct trace *trace, const char *severity, const char *kind, string_id detail,
                        struct place place)
{
    struct health *health = trace->health;
    if (map_find(&health->problem_rows, detail))
        return;
    row_id row = TABLE_ADD(&health->problem, trace_intern_string(trace, severity), trace_intern_string(trace, kind),
                           detail, place.file, place.file ? (int64_t)place.position : NO_VALUE);
    trace->failed |= !map_put(&health->problem_rows, detail, row);
}

void health_warn(struct trace *trace, const char *kind, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    add_problem(trace, "warning", kind, intern_formatted(trace, format, args), (struct place){ 0 });
    va_end(args);
}

void health_note(struct trace *trace, const char *kind, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    add_problem(trace, "note", kind, intern_formatted(trace, format, args), (struct place){ 0 });
    va_end(args);
}

void health_damage_at(struct trace *trace, struct place place, const char *format, ...)
{
    if (++trace->health->damage_count > MAX_LISTED_DAMAGE)
        return;
    SCOPED(buf) text = { 0 };
    if (place.file)
        buf_printf(&text, "%s, %s %" PRIu64 ": ", strings_get(&trace->strings, place.file), place.unit, place.position);
    va_list args;
    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    add_problem(trace, "warning", "damage", trace_intern(trace, buf_bytes(&text)), place);
}

row_id health_tally(struct trace *trace, string_id source, string_id event, enum tally_type type)
{
    struct health *health = trace->health;
    uint64_t key = hash_u64((uint64_t)source << 32 | event) + type;
    const uint64_t *known = map_find(&health->tally_rows, key);
    if (known)
        return (row_id)*known;
    if (!vec_add(&health->tallies) || !map_put(&health->tally_rows, key, health->stat.count)) {
        trace->failed = true;
        return NO_ROW;
    }
    return TABLE_ADD(&health->stat, event, trace_intern_string(trace, tally_types[type].name),
                     trace_intern_string(trace, tally_types[type].severity), source);
}

void health_count_one(struct trace *trace, const char *source, const char *event, enum tally_type type)
{
    health_count(trace,
                 health_tally(trace, trace_intern_string(trace, source), trace_intern_string(trace, event), type), 1);
}

void health_describe(struct trace *trace, const char *name, const char *format, ...)
{
    struct table *meta = &trace->health->meta;
    va_list args;
    va_start(args, format);
    string_id key = trace_intern_string(trace, name), value = intern_formatted(trace, format, args);
    va_end(args);
    if (!value)
        return;
    row_id row = 0;
    while (row < meta->count && table_get_text(meta, row, 0) != key)
        row++;
    if (row == meta->count)
        TABLE_ADD(meta, key);
    table_set(meta, row, 1, value);
}

static void health_init(void *state, struct trace *trace)
{
    struct health *health = trace->health = state;
    trace_add_table(trace, &health->source_table, &source_spec);
    trace_add_table(trace, &health->loss, &loss_spec);
    trace_add_table(trace, &health->problem, &problem_spec);
    trace_add_table(trace, &health->stat, &stat_spec);
    trace_add_table(trace, &health->meta, &meta_spec);
    trace_intern_string(trace, "failed");
    for (size_t i = 0; i < COUNT_OF(state_names); i++)
        trace_intern_string(trace, state_names[i]);
}

static void health_finish(void *state)
{
    struct health *health = state;
    struct trace *trace = health->meta.trace;
    if (health->damage_count > MAX_LISTED_DAMAGE)
        health_warn(trace, "damage", "%s more places are damaged",
                    units_count(health->damage_count - MAX_LISTED_DAMAGE).text);
    if (trace->sorter.late)
        health_note(trace, "order",
                    "%s events came behind their source's watermark, and are out of order in the tables",
                    units_count(trace->sorter.late).text);
}

static void health_deinit(void *state)
{
    struct health *health = state;
    VEC_EACH(source, &health->sources)
        free(*source);
    vec_deinit(&health->sources);
    vec_deinit(&health->tallies);
    map_deinit(&health->source_rows);
    map_deinit(&health->tally_rows);
    map_deinit(&health->problem_rows);
}

const struct module health_module = { sizeof(struct health), health_init, health_deinit, views,
                                      .finish = health_finish };
