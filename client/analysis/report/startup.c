// sonde report startup: cold-start time, the largest gap and time by keyword, as ohos-htrace defines them.
#include <ctype.h>

#include "client/analysis/report/report.h"

// Slices whose name opens with a word in capitals, such as APP_LAUNCH, are the system's own notes.
static void is_note(sqlite3_context *context, int argc, sqlite3_value **argv)
{
    const char *name = (const char *)sqlite3_value_text(argv[0]);
    name = !name ? "" : strncmp(name, "H:", 2) == 0 ? name + 2 : name;
    size_t length = strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    sqlite3_result_int(context, length >= 3 && !isalnum((uint8_t)name[length]));
}

// :package is bound from --process. Async slices are no work of a thread, but one may mark the end.
static const char candidates_sql[] =
    "CREATE TEMP TABLE candidate AS SELECT c.id, c.callid AS itid, c.ts, c.dur, c.depth, c.name, c.cat FROM process p"
    " JOIN thread t ON t.ipid = p.id JOIN callstack c ON c.callid = t.id"
    " WHERE (instr(lower(p.name), lower(substr(:package, -15))) OR CAST(p.pid AS TEXT) = :package)"
    " AND (c.cookie IS NULL OR instr(c.name, :until))"
    " AND chosen_thread(t.id) AND c.ts >= :from AND c.ts < :to";

// The slice that the user names counts even if it looks like a note.
static const char notes_sql[] =
    "DELETE FROM candidate WHERE is_note(name) AND cat IS NOT 'frame' AND NOT coalesce(instr(name, :until), 0)"
    " AND itid IN (SELECT itid FROM candidate WHERE NOT is_note(name))";

// With min(), SQLite takes the other columns from that very row.
static const char launch_sql[] =
    "CREATE TEMP TABLE launch AS WITH ending AS (SELECT itid, min(id), ts + dur AS end_ts, name FROM (SELECT *, CASE"
    "  WHEN :until IS NOT NULL THEN nullif(instr(name, :until) > 0, 0)"
    "  WHEN cat = 'frame' OR instr(name, 'firstDraw') OR instr(name, 'DrawFrame') OR instr(name, "
    "'RSMainThread::DoWindowRender')"
    "   OR instr(name, 'H:RSModifier::Draw') OR instr(name, 'H:RenderFrame') THEN 1"
    "  WHEN instr(name, 'UIVsyncCallback') THEN 2 END AS kind FROM candidate WHERE dur IS NOT NULL)"
    "  WHERE kind GROUP BY itid, kind)"
    " SELECT itid, start_ts, end_ts, name FROM (SELECT itid, min(end_ts) AS end_ts, name FROM ending GROUP BY itid)"
    " JOIN (SELECT itid, min(ts) AS start_ts FROM candidate GROUP BY itid) USING (itid)"
    " ORDER BY end_ts - start_ts DESC LIMIT 1";

static const char result_sql[] =
    "WITH gap AS (SELECT ts - lag(ts + dur) OVER (ORDER BY ts) AS length, c.name FROM candidate c JOIN launch USING "
    "(itid)"
    " WHERE depth = 0 AND dur > 0 AND ts < end_ts),"
    " widest AS (SELECT max(length) AS length, name FROM gap WHERE length >= 5000000)"
    " SELECT pid, process, tid, thread, l.start_ts - :start AS start_at, round((l.end_ts - l.start_ts) / 1e6, 2) AS "
    "cold_start_ms,"
    " round(coalesce(length, 0) / 1e6, 1) AS max_gap_ms, widest.name AS gap_before, l.name AS ended_by"
    " FROM launch l JOIN threads USING (itid), widest";

static const char keywords_sql[] =
    "WITH RECURSIVE list(place, keyword, rest) AS (SELECT 0, '', :keywords || ',' UNION ALL"
    "  SELECT place + 1, trim(substr(rest, 1, instr(rest, ',') - 1)), substr(rest, instr(rest, ',') + 1) FROM list "
    "WHERE rest != ''),"
    " inside AS (SELECT lower(c.name) AS name, dur FROM candidate c JOIN launch USING (itid) WHERE ts >= start_ts AND "
    "ts < end_ts)"
    " SELECT keyword, count(name) AS slices_n, round(total(dur) / 1e6, 2) AS duration_ms FROM list"
    " LEFT JOIN inside ON instr(name, lower(keyword)) WHERE keyword != '' GROUP BY place ORDER BY place";

// Says whether `count_sql` finds a row afterwards.
static struct sonde_error *run_step(struct report *report, const char *sql, const char *count_sql, bool *ret)
{
    AUTO(sqlite3_stmt) step = NULL;
    AUTO(sqlite3_stmt) count = NULL;
    TRY(report_prepare(report, sql, &step));
    sqlite3_bind_text(step, sqlite3_bind_parameter_index(step, ":package"), report->request->selection.process, -1,
                      SQLITE_STATIC);
    if (sqlite3_step(step) != SQLITE_DONE)
        return database_error(report->db);
    TRY(report_prepare(report, count_sql, &count));
    *ret = sqlite3_step(count) == SQLITE_ROW;
    return NULL;
}

static struct sonde_error *run_startup(struct report *report)
{
    const char *process = report->request->selection.process, *until = request_option(report->request, "until");
    if (sqlite3_create_function(report->db, "is_note", 1, SQLITE_UTF8, NULL, is_note, NULL, NULL) != SQLITE_OK)
        return database_error(report->db);
    bool found = false;
    TRY(run_step(report, candidates_sql, "SELECT 1 FROM candidate", &found));
    if (!found)
        return sonde_error_create(SONDE_NOT_FOUND,
                                  "no process that matches '%s' has slices here; 'sonde sql FILE \"SELECT DISTINCT "
                                  "pid, process FROM slices\"' lists those that do",
                                  process);
    TRY(run_step(report, notes_sql, "SELECT 1", &found));
    TRY(run_step(report, launch_sql, "SELECT 1 FROM launch", &found));
    if (!found && until)
        return sonde_error_create(SONDE_NOT_FOUND, "'%s' has no finished slice whose name contains '%s'", process,
                                  until);
    if (!found)
        return sonde_error_create(SONDE_NOT_FOUND,
                                  "'%s' draws no frame in this trace; name the slice that ends its start with --until",
                                  process);
    TRY(report_table(report, "startup", "Cold start", result_sql));
    return report_table_if_any(report, "keywords", "Keywords", keywords_sql);
}

static const struct extra_option options[] = {
    { "keywords", "A,B", "also sum the slices whose names contain each word" },
    { "until", "SLICE", "end at the first slice whose name contains this, not at the first frame" },
    { NULL },
};

const struct report_kind startup_report = { "startup",
                                            "Cold-start time, largest gap and keyword durations of --process",
                                            run_startup, options, .chooses_process = true };
