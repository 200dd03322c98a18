// sonde report watch: the values of watched variables, how long each held, and who wrote them.
#include "client/analysis/report/report.h"

// The last value holds until its process or the trace ends. A variable's time passes whichever thread is chosen.
static const char held_sql[] =
    "CREATE TEMP VIEW held AS SELECT h.ts, coalesce(h.dur, max((SELECT max(end_ts) FROM thread"
    "  WHERE ipid = p.id AND tid = p.pid) - h.ts, 0)) AS dur, h.itid, h.ipid, p.pid,"
    " h.name, value, writer, reading FROM watch_hit h LEFT JOIN process p ON p.id = h.ipid";

#define WRITES " FROM held WHERE reading != 'initial' AND ts >= :from AND ts < :to AND chosen_thread(itid)"

static const char variables_sql[] =
    "SELECT name, pid, count(*) AS writes_n, min(value) AS min, max(value) AS max, sum(reading = 'exact') AS exact_n,"
    " sum(reading = 'later') AS read_afterwards_n, sum(reading = 'unread') AS unknown_n" WRITES
    " GROUP BY name, ipid ORDER BY name, pid LIMIT :limit";

static const char states_sql[] =
    "SELECT name, pid, value, count(*) AS count_n, sum(length) AS held_ns, min(length) AS min_ns,"
    " sum(length) / count(*) AS mean_ns, max(length) AS max_ns,"
    " (max(ts) - min(ts)) / nullif(count(*) - 1, 0) AS period_ns,"
    " CASE WHEN value IS NULL THEN 'gone before it could be read'"
    "  WHEN max(reading = 'later') THEN 'read after the fact' END AS note"
    " FROM (SELECT *, " REPORT_CLIPPED_DUR " AS length FROM held WHERE " REPORT_OVERLAPS " AND chosen_process(ipid))"
    " GROUP BY name, ipid, value ORDER BY held_ns DESC, name, value LIMIT :limit";

static const char writers_sql[] =
    "SELECT name, count(*) AS writes_n, (SELECT tid FROM thread WHERE id = held.itid) AS tid, writer" WRITES
    " GROUP BY name, itid, writer ORDER BY writes_n DESC, name, tid LIMIT :limit";

static struct sonde_error *run_watch(struct report *report)
{
    TRY(report_require(report, "watch_hit", "watched variables", "--watch"));
    if (sqlite3_exec(report->db, held_sql, NULL, NULL, NULL) != SQLITE_OK)
        return database_error(report->db);
    TRY(report_table(report, "variables", "Writes, and how their values are known", variables_sql));
    TRY(report_table(report, "states", "How long each value held", states_sql));
    return report_table(report, "writers", "Writers", writers_sql);
}

const struct report_kind watch_report = { "watch", "Values of watched variables, how long each held, and their writers",
                                          run_watch };
