// sonde report sequence and sonde report between: the beginnings and ends of slices, and watched writes, in order.
#include "client/analysis/report/events.h"

#include "client/analysis/report/report.h"

static const char sequence_sql[] = EVENTS
    ", shown AS (SELECT * FROM event WHERE :name IS NULL OR name = :name OR name GLOB :name"
    "  ORDER BY ts, place LIMIT :limit)"
    " SELECT ts - :start AS time_at, ts - lag(ts) OVER (ORDER BY ts, place) AS since_previous_ns, tid, thread, event,"
    " depth, dur AS duration_ns, value, name FROM shown LEFT JOIN threads USING (itid) ORDER BY ts, place";

static const char pairs_sql[] = "CREATE TEMP TABLE pair AS " EVENTS ", marked AS (SELECT ts, place, itid, " MATCHES(
    ":a") " AS is_a, " MATCHES(":b") " AS is_b FROM event WHERE is_a OR is_b)"
                                     " SELECT ts, itid, is_a, is_b, min(iif(is_b, ts, NULL)) OVER (PARTITION BY "
                                     "iif(:within = 'thread', itid, 0)"
                                     "  ORDER BY ts DESC, place DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) "
                                     "- ts AS wait FROM marked";

static const char between_sql[] =
    "SELECT count(wait) AS count_n, min(wait) AS min_ns, CAST(avg(wait) AS INTEGER) AS mean_ns,"
    " percentile(wait, 50) AS p50_ns, percentile(wait, 99) AS p99_ns, max(wait) AS max_ns,"
    " (max(ts) - min(ts)) / nullif(count(*) - 1, 0) AS period_ns, count(*) - count(wait) AS unanswered_n"
    " FROM pair WHERE is_a";

static const char longest_sql[] =
    "SELECT ts - :start AS time_at, wait AS duration_ns, tid, thread FROM pair LEFT JOIN threads USING (itid)"
    " WHERE is_a AND wait IS NOT NULL ORDER BY wait DESC, ts LIMIT :limit";

static struct sonde_error *require_events(const struct report *report)
{
    return trace_table(report->trace, "watch_hit")->count
               ? NULL
               : report_require(report, "callstack", "events", "--sections, --calls, --probe or --watch");
}

static struct sonde_error *run_sequence(struct report *report)
{
    TRY(require_events(report));
    return report_table(report, "sequence", "Events in order", sequence_sql);
}

static struct sonde_error *require_match(struct report *report, const char *sql, const char *word)
{
    AUTO(sqlite3_stmt) matches = NULL;
    TRY(report_prepare(report, sql, &matches));
    if (sqlite3_step(matches) == SQLITE_ROW)
        return NULL;
    return sonde_error_create(SONDE_NOT_FOUND, "no event matches '%s'; 'sonde report sequence' lists them", word);
}

static struct sonde_error *run_between(struct report *report)
{
    char *const *words = report->request->words;
    const char *within = request_option(report->request, "within");
    if (within && strcmp(within, "thread") != 0 && strcmp(within, "trace") != 0)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "--within takes thread or trace");
    TRY(require_events(report));
    AUTO(sqlite3_stmt) pairs = NULL;
    TRY(report_prepare(report, pairs_sql, &pairs));
    sqlite3_bind_text(pairs, sqlite3_bind_parameter_index(pairs, ":a"), words[0], -1, SQLITE_STATIC);
    sqlite3_bind_text(pairs, sqlite3_bind_parameter_index(pairs, ":b"), words[1], -1, SQLITE_STATIC);
    if (sqlite3_step(pairs) != SQLITE_DONE)
        return database_error(report->db);
    TRY(require_match(report, "SELECT 1 FROM pair WHERE is_a", words[0]));
    TRY(require_match(report, "SELECT 1 FROM pair WHERE is_b", words[1]));
    TRY(report_table(report, "between", "From each of the first event to the next of the second", between_sql));
    return report->sheet->format == SHEET_CSV ? NULL : report_table(report, "longest", "The longest", longest_sql);
}

static const struct extra_option sequence_options[] = {
    { "name", "PATTERN", "only events with such a name" },
    { NULL },
};

static const struct extra_option between_options[] = {
    { "within", "SCOPE", "thread: B must be on A's thread (default: trace)" },
    { NULL },
};

const struct report_kind sequence_report = { "sequence", "Calls, sections and watched writes in the order of time",
                                             run_sequence, sequence_options };

const struct report_kind between_report = {
    "between", "FILE A B: the time from each A to the next B (NAME, NAME:end or NAME=VALUE)", run_between,
    between_options, .words = 2
};
