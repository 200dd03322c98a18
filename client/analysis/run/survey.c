#include "client/analysis/run/survey.h"

#include <math.h>

#include "client/analysis/sql/database.h"
#include "client/analysis/track/health.h"

DEFINE_TABLE(trace_spec, "run_trace", { "device", COLUMN_TEXT }, { "repeat" }, { "outcome", COLUMN_TEXT },
             { "error", COLUMN_TEXT }, { "tags", COLUMN_TEXT }, { "file", COLUMN_TEXT }, { "bytes" }, { "origin_ts" },
             { "start_ts" }, { "end_ts" }, { "lost" }, { "uncertainty" }, { "drift_ppb" });
DEFINE_TABLE(label_spec, "run_label", { "name", COLUMN_TEXT }, { "value", COLUMN_TEXT });
DEFINE_TABLE(finding_spec, "run_finding", { "device", COLUMN_TEXT }, { "repeat" }, { "trace", COLUMN_TEXT },
             { "severity", COLUMN_TEXT }, { "kind", COLUMN_TEXT }, { "detail", COLUMN_TEXT });
DEFINE_TABLE(figure_spec, "run_figure", { "device", COLUMN_TEXT }, { "repeat" }, { "figure", COLUMN_TEXT },
             { "value", COLUMN_REAL }, { "unit", COLUMN_TEXT });
DEFINE_TABLE(outlier_spec, "run_outlier", { "device", COLUMN_TEXT }, { "figure", COLUMN_TEXT },
             { "value", COLUMN_REAL }, { "median", COLUMN_REAL }, { "unit", COLUMN_TEXT });

#define OF_PROCESSES(counter, aggregate, column)                                                                       \
    " FROM (SELECT p.name, " aggregate "(value) AS value FROM process_measure_filter f"                                \
    " JOIN process_measure ON filter_id = f.id JOIN process p USING (ipid) WHERE f.name = '" counter "' GROUP BY ipid" \
    " UNION ALL SELECT p.name, " aggregate "(" column ") FROM live_process JOIN process p USING (ipid) GROUP BY ipid)" \
    " GROUP BY name"

// Each gives names and values.
static const struct {
    const char *unit;
    double least;
    const char *sql;
} figure_queries[] = {
    { "%", 10, "SELECT 'CPU load', avg(total_load) FROM cpu_usage" },
    { "bytes", 16 * MIB,
      "SELECT 'available memory', 1024 * avg(value) FROM sys_mem_measure"
      " WHERE filter_id IN (SELECT id FROM measure_filter WHERE name = 'sys.mem.available')" },
    { "bytes/s", MIB,
      "SELECT 'disk traffic', 1024 * avg(rd_speed + wr_speed) FROM diskio"
      " UNION ALL SELECT 'network traffic', avg(rx_speed + tx_speed) FROM network" },
    { "%", 10, "SELECT 'CPU load of ' || name, max(value)" OF_PROCESSES("cpu.load", "avg", "cpu_usage") },
    { "bytes", 4 * MIB, "SELECT 'peak RSS of ' || name, 1024 * max(value)" OF_PROCESSES("mem.rss", "max", "rss_kb") },
    { "ns", 50 * NS_PER_MS, "SELECT 'sampled time in ' || name, total FROM perf_event WHERE unit = 'ns'" },
    { "bytes", MIB,
      "SELECT iif(column1, 'heap growth', 'heap allocated'), iif(column1, a - r, a) FROM (VALUES (0), (1)),"
      " (SELECT total(allocated) AS a, total(released) AS r FROM heap_changes WHERE kind = 'malloc' HAVING count(*))" },
    { "ns", 50 * NS_PER_US,
      "SELECT 'median of ' || name, percentile(dur, 50) FROM callstack WHERE dur > 0 GROUP BY name"
      " ORDER BY total(dur) DESC LIMIT 100" },
    { "ns", NS_PER_MS, "SELECT 'p95 of frames', percentile(dur, 95) FROM frames" },
    { "C", 10, "SELECT 'peak of ' || sensor, max(value) FROM power_reading WHERE unit = 'C' GROUP BY sensor" },
};

static string_id intern_list(struct trace *trace, const char *const *list, const char *separator)
{
    SCOPED(buf) text = { 0 };
    for (size_t i = 0; list[i]; i++)
        buf_printf(&text, "%s%s", i ? separator : "", list[i]);
    return trace_intern_string(trace, buf_string(&text));
}

void survey_init(struct survey *survey, struct trace *trace, const struct sonde_run *run)
{
    survey->trace = trace;
    trace_add_table(trace, &survey->traces, &trace_spec);
    trace_add_table(trace, &survey->labels, &label_spec);
    trace_add_table(trace, &survey->findings, &finding_spec);
    trace_add_table(trace, &survey->figure_table, &figure_spec);
    trace_add_table(trace, &survey->outlier_table, &outlier_spec);
    for (size_t i = 0; run->info.label_names[i]; i++)
        TABLE_ADD(&survey->labels, trace_intern_string(trace, run->info.label_names[i]),
                  trace_intern_string(trace, run->info.label_values[i]));
}

void survey_deinit(struct survey *survey)
{
    vec_deinit(&survey->figures);
    vec_deinit(&survey->outliers);
}

void survey_remark(struct survey *survey, const struct run_member *member, bool warns, const char *kind,
                   const char *text)
{
    struct trace *trace = survey->trace;
    TABLE_ADD(&survey->findings, trace_intern_string(trace, member->facts.device), nonzero_cell(member->facts.repeat),
              trace_intern_string(trace, member->facts.name), trace_intern_string(trace, warns ? "warning" : "note"),
              trace_intern_string(trace, kind), trace_intern_string(trace, text));
}

static struct sonde_error *add_health(struct survey *survey, const struct run_member *member, sqlite3 *db)
{
    AUTO(sqlite3_stmt) rows = NULL;
    TRY(database_prepare(db, "SELECT severity = 'warning', kind, detail FROM health WHERE severity != 'ok'", &rows));
    while (sqlite3_step(rows) == SQLITE_ROW)
        survey_remark(survey, member, sqlite3_column_int(rows, 0), (const char *)sqlite3_column_text(rows, 1),
                      (const char *)sqlite3_column_text(rows, 2));
    return sqlite3_reset(rows) == SQLITE_OK ? NULL : database_error(db);
}

static struct sonde_error *add_figures(struct survey *survey, const struct run_member *member, sqlite3 *db)
{
    struct trace *trace = survey->trace;
    string_id device = trace_intern_string(trace, member->facts.device);
    for (size_t i = 0; i < COUNT_OF(figure_queries); i++) {
        AUTO(sqlite3_stmt) rows = NULL;
        TRY(database_prepare(db, figure_queries[i].sql, &rows));
        while (sqlite3_step(rows) == SQLITE_ROW) {
            string_id name = trace_intern_string(trace, (const char *)sqlite3_column_text(rows, 0));
            double value = sqlite3_column_type(rows, 1) == SQLITE_NULL ? NAN : sqlite3_column_double(rows, 1);
            if (!name || !device || !isfinite(value))
                continue;
            struct figure figure = { strings_get(&trace->strings, name), strings_get(&trace->strings, device),
                                     figure_queries[i].unit, value, figure_queries[i].least };
            trace->failed |= !vec_push(&survey->figures, figure);
            TABLE_ADD(&survey->figure_table, device, member->facts.repeat, name, real_cell(value),
                      trace_intern_string(trace, figure.unit));
        }
        if (sqlite3_reset(rows) != SQLITE_OK)
            return database_error(db);
    }
    return NULL;
}

static void add_trace(struct survey *survey, const struct run_member *member, const struct trace *from)
{
    struct trace *trace = survey->trace;
    const struct sonde_run_trace *facts = &member->facts;
    const struct run_clock *clock = &member->clock;
    bool has_span = from && from->start != NO_VALUE;
    uint64_t lost = 0;
    for (size_t i = 0; from && i < from->health->sources.count; i++)
        lost += from->health->sources.items[i]->lost;
    TABLE_ADD(&survey->traces, trace_intern_string(trace, facts->device), facts->repeat,
              trace_intern_string(trace, facts->outcome), trace_intern_string(trace, facts->error),
              intern_list(trace, facts->tags, ","), trace_intern_string(trace, facts->path),
              nonzero_cell((int64_t)facts->size), member->origin,
              has_span ? run_host_time(clock, from->start) : NO_VALUE,
              has_span ? run_host_time(clock, from->end) : NO_VALUE, from ? (int64_t)lost : NO_VALUE,
              clock->uncertainty, clock->uncertainty == NO_VALUE ? NO_VALUE : llround(clock->drift * 1e9));
}

struct sonde_error *survey_add(struct survey *survey, struct sonde_run *run, const struct run_member *member,
                               struct trace *from, bool with_figures)
{
    const char *failure = run_failure(run, member);
    add_trace(survey, member, from);
    if (failure)
        survey_remark(survey, member, true, "failed", failure);
    if (!from)
        return NULL;
    if (member->clock.uncertainty == NO_VALUE)
        survey_remark(survey, member, true, "clock", "no clock estimate; the trace is taken to start with the others");
    AUTO(sqlite3) db = NULL;
    TRY(database_open(from, &db));
    TRY(add_health(survey, member, db));
    // A trace that broke off would stand out for that alone.
    return with_figures && !failure ? add_figures(survey, member, db) : NULL;
}

struct sonde_error *survey_finish(struct survey *survey)
{
    struct trace *trace = survey->trace;
    if (!outliers_find(&survey->figures, &survey->outliers))
        return sonde_error_no_memory();
    VEC_EACH(outlier, &survey->outliers) {
        const struct figure *figure = &outlier->figure;
        SCOPED(buf) text = { 0 };
        outlier_append_text(outlier, &text);
        survey_remark(survey, &(struct run_member){ { figure->device, .name = figure->device } }, false, "outlier",
                      buf_string(&text));
        TABLE_ADD(&survey->outlier_table, trace_intern_string(trace, figure->device),
                  trace_intern_string(trace, figure->name), real_cell(figure->value), real_cell(outlier->median),
                  trace_intern_string(trace, figure->unit));
    }
    return NULL;
}
