// sonde report why: where the time of a slice's slowest instances, or of the slowest frames, went, and who was in the
// way.
#include "client/analysis/report/cpu_holders.h"

// Slices of a thread that have ended. An asynchronous one belongs to no thread, so it has no such answer.
#define CANDIDATES                                                                                                     \
    " FROM callstack WHERE cookie IS NULL AND dur IS NOT NULL AND ts >= :from AND ts < :to AND chosen_thread(callid)"

#define INSTANCES                                                                                                      \
    "SELECT ts, dur, callid AS itid" CANDIDATES " AND name IN (:slice, 'H:' || :slice) UNION ALL"                      \
    " SELECT ts, dur, itid FROM frames WHERE :slice IS NULL AND dur IS NOT NULL AND ts >= :from AND ts < :to"          \
    " AND itid AND chosen_thread(itid)"

// `wait` has each stretch in which an instance's thread was off the CPU, cut to the instance.
#define WAITS                                                                                                          \
    "WITH slowest AS MATERIALIZED (SELECT row_number() OVER (ORDER BY dur DESC, ts) AS rank, ts, dur, itid"            \
    " FROM (" INSTANCES ") ORDER BY rank LIMIT coalesce(:instances, 5)),"                                              \
    " wait AS MATERIALIZED (SELECT rank, s.id, s.itid, s.ts + s.dur AS ts_end, max(s.ts, i.ts) AS start,"              \
    "  min(coalesce(s.ts + s.dur, :end), i.ts + i.dur) - max(s.ts, i.ts) AS length,"                                   \
    "  CASE WHEN state IN ('R', 'R+') THEN 'runnable' WHEN state GLOB 'D*' THEN 'uninterruptible' ELSE 'blocked' END"  \
    "  AS kind FROM slowest i CROSS JOIN thread_state s WHERE s.itid = i.itid AND s.ts < i.ts + i.dur"                 \
    "  AND coalesce(s.ts + s.dur, :end) > i.ts AND state != 'Running')"

// A thread runs while it opens a slice, so whatever is no wait is running time, also before its first switch.
static const char instances_sql[] = WAITS
    " SELECT i.rank, i.ts - :start AS start_at, i.dur AS duration_ns,"
    "  i.dur - coalesce(sum(length), 0) AS running_ns, coalesce(sum(length * (kind = 'runnable')), 0) AS runnable_ns,"
    "  coalesce(sum(length * (kind != 'runnable')), 0) AS blocked_ns,"
    "  coalesce(sum(length * (kind = 'uninterruptible')), 0) AS uninterruptible_ns, tid, thread, process"
    " FROM slowest i JOIN threads t ON t.itid = i.itid LEFT JOIN wait w ON w.rank = i.rank"
    " GROUP BY i.rank ORDER BY i.rank";

static const char causes_sql[] =
    WAITS ", cause AS (SELECT rank, kind, value ->> 0 AS other, value ->> 1 AS length"
          "  FROM wait w, json_each(cpu_holders(w.id, start, start + length)) WHERE kind = 'runnable'"
          "  UNION ALL SELECT rank, kind, (SELECT max(waker_itid) FROM thread_state n"
          "   WHERE n.itid = w.itid AND n.ts = w.ts_end), length FROM wait w WHERE kind != 'runnable')"
          " SELECT rank, kind AS state, sum(length) AS time_ns, count(*) AS times_n,"
          "  iif(kind = 'runnable', 'CPU held by', 'woken by') AS cause, nullif(t.tid, 0) AS tid,"
          "  iif(kind = 'runnable', " HOLDER_NAME("t") ", " WAKER_NAME(
              "t") ") AS thread, iif(other, process, NULL) AS process"
                   " FROM cause LEFT JOIN threads t ON t.itid = other GROUP BY rank, kind, other"
                   " ORDER BY rank, time_ns DESC LIMIT :limit";

static struct sonde_error *check_slice(struct report *report, const char *name)
{
    AUTO(sqlite3_stmt) names = NULL;
    TRY(report_prepare(
        report, "SELECT name, name IN (:slice, 'H:' || :slice)" CANDIDATES " AND name NOT NULL GROUP BY name", &names));
    struct nearest nearest = { .wanted = name };
    const struct strings *strings = &report->trace->strings;
    while (sqlite3_step(names) == SQLITE_ROW) {
        if (sqlite3_column_int(names, 1))
            return NULL;
        // The pool's copy outlives the row.
        const char *text = (const char *)sqlite3_column_text(names, 0);
        const char *pooled = text ? strings_get(strings, strings_find(strings, bytes_of_string(text))) : NULL;
        if (pooled)
            nearest_offer(&nearest, pooled);
    }
    struct sonde_error *err = sonde_error_create(SONDE_NOT_FOUND, "no thread has a finished slice named '%s'", name);
    return nearest_is_close(&nearest) ? sonde_error_hint(err, "did you mean '%s'?", nearest.best)
                                      : sonde_error_hint(err, "'sonde report slices' lists the names");
}

static struct sonde_error *run_why(struct report *report)
{
    const char *name = request_option(report->request, "slice"), *count = request_option(report->request, "instances");
    if (!name == !request_option(report->request, "frames"))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "say what to explain, with either --slice NAME or --frames");
    if (count && (*count < '1' || count[strspn(count, "0123456789")] || strlen(count) > 6))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "--instances takes a number from 1 to 999999");
    TRY(report_require(report, "thread_state", "scheduling", "--sched"));
    TRY(name ? check_slice(report, name) : report_require(report, "frame_slice", "frames", "--fps"));
    TRY(cpu_holders_register(report));
    TRY(report_table(report, "instances", "The slowest instances; uninterruptible is a part of blocked",
                     instances_sql));
    return report_table_if_any(report, "causes", "Who was in the way", causes_sql);
}

const struct report_kind why_report = {
    .name = "why",
    .summary = "Running, runnable and blocked time of the slowest slices or frames, and who was in the way",
    .run = run_why,
    .options =
        (const struct extra_option[]){
            { "slice", "NAME", "the slice to explain" },
            { "frames", NULL, "explain the frames of --fps instead" },
            { "instances", "N", "how many of the slowest (default: 5)" },
            { NULL },
        },
};
