// sonde report and sonde info, for a run.
#include "client/analysis/run/commands.h"
#include "client/analysis/run/gather.h"
#include "client/analysis/run/merge.h"
#include "common/log.h"

enum {
    SCREENFUL = 40,
    FEWEST_ROWS = 3
};

#define FINDINGS " FROM run_finding WHERE kind != 'outlier'"
#define GRAVEST_FIRST " ORDER BY severity = 'note', kind != 'failed'"

// What many devices have to say is said once, also where they give many different figures with it.
static const char brief_health_sql[] =
    "WITH varied AS (SELECT severity, kind, 1 AS varies" FINDINGS " AND kind != 'failed' GROUP BY severity, kind"
    " HAVING count(DISTINCT detail) > 10)"
    " SELECT * FROM (SELECT severity, kind, iif(count(DISTINCT trace) > 3, count(DISTINCT trace) || ' traces',"
    " replace(group_concat(DISTINCT trace), ',', ' ')) AS device,"
    " iif(varies, 'such as ' || trace || ': ' || detail || '; --format json has each', detail) AS detail"
    " FROM run_finding LEFT JOIN varied USING (severity, kind) WHERE kind != 'outlier'"
    " GROUP BY severity, kind, iif(varies, 0, detail), iif(kind = 'failed', trace, 0)"
    " UNION ALL SELECT severity, kind, 'all', detail FROM health WHERE severity = 'ok')" GRAVEST_FIRST;

static const char health_sql[] = "SELECT device, repeat, severity, kind, detail" FINDINGS GRAVEST_FIRST;

static const char traces_sql[] =
    "SELECT device, repeat, outcome, start_ts - origin_ts AS late_ns, end_ts - start_ts AS span_ns, lost AS lost_n,"
    " bytes AS size_bytes, uncertainty AS uncertainty_ns, drift_ppb, tags FROM run_trace";

static struct sonde_error *print_query(sqlite3 *db, const char *sql, const char *name, const char *title,
                                       struct sheet *sheet)
{
    AUTO(sqlite3_stmt) rows = NULL;
    TRY(database_prepare(db, sql, &rows));
    return database_print(rows, sheet, name, title, PRINT_UNITS);
}

static struct sonde_error *print_opening(const struct survey *survey, sqlite3 *db, struct sheet *sheet)
{
    if (sheet->format == SHEET_CSV) {
        AUTO(sqlite3_stmt) rows = NULL;
        TRY(database_prepare(db, "SELECT severity, detail FROM health WHERE kind != 'outlier'", &rows));
        while (sqlite3_step(rows) == SQLITE_ROW)
            log_info("health: %s: %s", sqlite3_column_text(rows, 0), sqlite3_column_text(rows, 1));
    } else {
        TRY(print_query(db, sheet->format == SHEET_TABLE ? brief_health_sql : health_sql, "health", "Health", sheet));
    }
    outliers_print(&survey->outliers, sheet);
    return NULL;
}

// A device that lacks what the report needs is named in the health, unless all do.
struct sonde_error *run_report(struct sonde_run *run, const struct report_kind *kind, const struct request *request,
                               int64_t limit, struct sheet *sheet)
{
    AUTO(trace) merged = NULL;
    AUTO(sqlite3) db = NULL;
    AUTO(sonde_error) refusal = NULL;
    SCOPED(gather) gather = { 0 };
    gather_init(&gather, sheet);
    TRY(merge_create(run, "", &merged));
    if (!limit && sheet->format == SHEET_TABLE)
        limit = (int64_t)MAX(SCREENFUL / run->members.count, FEWEST_ROWS);
    size_t reported = 0;
    VEC_EACH(member, &run->members) {
        AUTO(trace) trace = NULL;
        TRY(run_load(run, member, &trace));
        TRY(merge_add(merged, run, member, trace, true));
        if (!trace)
            continue;
        run_share_start(member, trace);
        AUTO(sonde_error) err = report_run(kind, trace, request, limit,
                                           gather_sheet(&gather, member->facts.device, run_repeat_shown(run, member)));
        if (err && (err->code == SONDE_INVALID_ARGUMENT || err->code == SONDE_RESOURCE_EXHAUSTED))
            return TAKE(err);
        reported += !err;
        if (err)
            survey_remark(merged->survey, member, true, "left out", err->message);
        if (!refusal)
            refusal = TAKE(err);
    }
    TRY(merge_finish(merged));
    TRY(database_open(merged, &db));
    TRY(print_opening(merged->survey, db, sheet));
    TRY(gather_print(&gather));
    TRY(sheet_finish(sheet));
    if (reported)
        return NULL;
    return refusal ? TAKE(refusal) : sonde_error_create(SONDE_NOT_FOUND, "%s holds no trace", run->path);
}

static void print_fact(struct sheet *sheet, const char *name, const char *value)
{
    sheet_string(sheet, name);
    sheet_string(sheet, value);
}

static void print_facts(struct sonde_run *run, struct sheet *sheet)
{
    const struct sonde_run_info *info = &run->info;
    struct tm parts;
    char started[40] = "";
    if (gmtime_r(&(time_t){ (time_t)info->started }, &parts))
        strftime(started, sizeof started, "%Y-%m-%dT%H:%M:%SZ", &parts);
    SCOPED(buf) command = { 0 };
    for (size_t i = 0; info->command[i]; i++)
        buf_printf(&command, "%s%s", i ? " " : "", info->command[i]);
    sheet_begin(sheet, "run", "Run", SHEET_COLUMNS("name", "value"));
    print_fact(sheet, "id", info->id);
    print_fact(sheet, "started", started);
    print_fact(sheet, "devices", run_keep(run, "%zu", info->device_count));
    if (command.size)
        print_fact(sheet, "command", buf_string(&command));
    for (size_t i = 0; info->label_names[i]; i++)
        print_fact(sheet, run_keep(run, "label %s", info->label_names[i]), info->label_values[i]);
}

struct sonde_error *run_info(struct sonde_run *run, struct sheet *sheet)
{
    AUTO(trace) merged = NULL;
    AUTO(sqlite3) db = NULL;
    TRY(merge_members(run, run->members.items, run->members.count, "", &merged));
    TRY(database_open(merged, &db));
    TRY(print_opening(merged->survey, db, sheet));
    if (sheet->format != SHEET_CSV)
        print_facts(run, sheet);
    TRY(print_query(db, traces_sql, "traces", "Traces", sheet));
    return sheet_finish(sheet);
}
