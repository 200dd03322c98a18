#include "client/analysis/report/report.h"

#include <stdio.h>

#include "common/log.h"
#include "proto/plugin_schemas.h"

// What a report is about: plugins, and the kinds of notes that name no plugin.
#define KERNEL "ftrace-plugin switches "
#define TIMING KERNEL "sections-plugin calls-plugin probe-plugin watch-plugin stacks symbols "
#define SLICES TIMING "hidump-plugin network-profiler"

// Each is `const struct report_kind NAME_report`, with what it is about, or NULL for all. In the order of the help.
// clang-format off
#define REPORTS(X) \
    X(summary, NULL) \
    X(cpu, "perf-plugin hiperf-plugin stacks symbols") \
    X(heap, "nativehook heap symbols") \
    X(threads, KERNEL) \
    X(slices, SLICES) \
    X(calls, TIMING) \
    X(between, SLICES) \
    X(sequence, SLICES) \
    X(watch, TIMING) \
    X(frames, "hidump-plugin sections-plugin ftrace-plugin") \
    X(http, "network-profiler") \
    X(sysevents, "hisysevent-plugin") \
    X(log, "hilog-plugin") \
    X(sched, KERNEL) \
    X(why, SLICES) \
    X(syscalls, KERNEL) \
    X(io, KERNEL) \
    X(gpu, "gpu-plugin") \
    X(power, "xpower-plugin") \
    X(startup, SLICES)
// clang-format on

#define DECLARE(name, topics) extern const struct report_kind name##_report;
#define ADDRESS(name, topics) &name##_report,
#define TOPICS(name, topics) topics,

REPORTS(DECLARE)

const struct report_kind *const report_kinds[] = { REPORTS(ADDRESS) NULL };
static const char *const report_topics[] = { REPORTS(TOPICS) NULL };

enum {
    SCREENFUL = 40
};

void request_deinit(struct request *request)
{
    vec_deinit(&request->extras);
}

const char *request_option(const struct request *request, const char *name)
{
    const char *value = NULL;
    VEC_EACH(given, &request->extras)
        if (strcmp(given->name, name) == 0)
            value = given->value;
    return value;
}

static int64_t id_argument(sqlite3_value *value)
{
    return sqlite3_value_type(value) == SQLITE_INTEGER ? sqlite3_value_int64(value) : NO_VALUE;
}

static void chosen_thread(sqlite3_context *context, int argc, sqlite3_value **argv)
{
    sqlite3_result_int(context, selection_has_thread(sqlite3_user_data(context), id_argument(argv[0])));
}

static void chosen_process(sqlite3_context *context, int argc, sqlite3_value **argv)
{
    sqlite3_result_int(context, selection_has_process(sqlite3_user_data(context), id_argument(argv[0])));
}

struct sonde_error *report_prepare(struct report *report, const char *sql, sqlite3_stmt **ret)
{
    TRY(database_prepare(report->db, sql, ret));
    const struct {
        const char *name;
        int64_t value;
    } numbers[] = {
        { ":from", report->selection.from },
        { ":to", report->selection.to },
        { ":start", MAX(report->trace->start, -TIME_LIMIT) },
        { ":end", MAX(report->trace->end, -TIME_LIMIT) },
        { ":limit", report->limit },
    };
    for (int i = 1; i <= sqlite3_bind_parameter_count(*ret); i++) {
        const char *name = sqlite3_bind_parameter_name(*ret, i);
        sqlite3_bind_text(*ret, i, name ? request_option(report->request, name + 1) : NULL, -1, SQLITE_STATIC);
        for (size_t j = 0; name && j < COUNT_OF(numbers); j++)
            if (strcmp(name, numbers[j].name) == 0)
                sqlite3_bind_int64(*ret, i, numbers[j].value);
    }
    return NULL;
}

static struct sonde_error *print_table(struct report *report, const char *name, const char *title, const char *sql,
                                       unsigned flags)
{
    AUTO(sqlite3_stmt) statement = NULL;
    TRY(report_prepare(report, sql, &statement));
    return database_print(statement, report->sheet, name, title, PRINT_UNITS | flags);
}

struct sonde_error *report_table(struct report *report, const char *name, const char *title, const char *sql)
{
    return print_table(report, name, title, sql, 0);
}

struct sonde_error *report_table_if_any(struct report *report, const char *name, const char *title, const char *sql)
{
    return print_table(report, name, title, sql, report->sheet->format == SHEET_JSON ? 0 : PRINT_IF_ANY);
}

struct sonde_error *report_require(const struct report *report, const char *table, const char *what, const char *flag)
{
    if (trace_table(report->trace, table)->count)
        return NULL;
    AUTO(sqlite3_stmt) sources = NULL;
    TRY(database_prepare(report->db, "SELECT name FROM source WHERE state != 'failed'", &sources));
    while (sqlite3_step(sources) == SQLITE_ROW) {
        const char *name = (const char *)sqlite3_column_text(sources, 0);
        if (name && strcmp(plugin_flag(name), flag) == 0)
            return sonde_error_create(SONDE_FAILED_PRECONDITION,
                                      "the trace holds no %s: %s was on, but found none; was the right target chosen?",
                                      what, flag);
    }
    return sonde_error_create(SONDE_FAILED_PRECONDITION, "the trace holds no %s; 'sonde record %s' records that", what,
                              flag);
}

// Whether a note bears on the report. One about a built-in plugin starts with its name.
static void concerns(sqlite3_context *context, int argc, sqlite3_value **argv)
{
    const char *topics = sqlite3_user_data(context), *kind = (const char *)sqlite3_value_text(argv[0]);
    const char *detail = (const char *)sqlite3_value_text(argv[1]), *topic = NULL;
    char name[32] = "";
    if (detail)
        sscanf(detail, "%31[^ :]", name);
    if (plugin_config_schema(name))
        topic = name;
    else if (kind && strstr("heap stacks switches symbols", kind))
        topic = kind;
    sqlite3_result_int(context, !topics || !topic || strstr(topics, topic));
}

// People are spared the notes of sources that the report does not use. Programs get all.
static struct sonde_error *print_health(struct report *report, const struct report_kind *kind)
{
    static const char sql[] =
        "SELECT severity, kind, detail FROM health"
        " WHERE (severity != 'note' AND kind NOT IN ('stacks', 'symbols')) OR concerns(kind, detail)";
    size_t index = 0;
    while (report_kinds[index] && report_kinds[index] != kind)
        index++;
    const char *topics = report->sheet->format == SHEET_JSON ? NULL : report_topics[index];
    if (sqlite3_create_function(report->db, "concerns", 2, SQLITE_UTF8, (void *)topics, concerns, NULL, NULL))
        return database_error(report->db);
    if (report->sheet->format != SHEET_CSV)
        return report_table(report, "health", "Health", sql);
    AUTO(sqlite3_stmt) findings = NULL;
    TRY(report_prepare(report, sql, &findings));
    while (sqlite3_step(findings) == SQLITE_ROW)
        log_info("health: %s: %s", sqlite3_column_text(findings, 0), sqlite3_column_text(findings, 2));
    return NULL;
}

struct sonde_error *report_open(struct report *report, const struct selection_options *options)
{
    TRY(selection_init(&report->selection, report->trace, options));
    TRY(database_open(report->trace, &report->db));
    if (sqlite3_create_function(report->db, "chosen_thread", 1, SQLITE_UTF8, &report->selection, chosen_thread, NULL,
                                NULL) ||
        sqlite3_create_function(report->db, "chosen_process", 1, SQLITE_UTF8, &report->selection, chosen_process, NULL,
                                NULL))
        return database_error(report->db);
    return NULL;
}

void report_deinit(struct report *report)
{
    sqlite3_close_v2(report->db);
    selection_deinit(&report->selection);
}

struct sonde_error *report_run(const struct report_kind *kind, struct trace *trace, const struct request *request,
                               int64_t limit, struct sheet *sheet)
{
    SCOPED(report) report = { trace, .request = request, .sheet = sheet, .limit = limit };
    if (!limit)
        report.limit = sheet->format == SHEET_TABLE ? SCREENFUL : -1;
    struct selection_options options = request->selection;
    if (kind->chooses_process)
        options.process = NULL;
    TRY(report_open(&report, &options));
    TRY(sheet->tap ? NULL : print_health(&report, kind)); // A run prints the health of all its traces at once.
    AUTO(sonde_error) err = kind->run(&report);
    TRY(sheet_finish(sheet));
    return TAKE(err);
}
