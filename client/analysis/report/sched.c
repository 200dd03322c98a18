// sonde report sched: what each CPU and thread did, and the wake-ups that waited longest.
#include "client/analysis/report/cpu_holders.h"

#define SPANS                                                                                                          \
    "WITH watched(length) AS (" REPORT_SCHED_SPAN "),"                                                                 \
    " span AS (SELECT cpu, itid, end_state, " REPORT_CLIPPED_DUR " AS length, ts >= :from AS starts_inside"            \
    " FROM sched_slice WHERE " REPORT_OVERLAPS " AND chosen_thread(itid))"

static const char cpus_sql[] =
    SPANS " SELECT cpu, sum(length * (itid != 0)) AS running_ns,"
          " 100.0 * sum(length * (itid != 0)) / (SELECT length FROM watched) AS busy_percent, sum(starts_inside) AS "
          "switches_n,"
          " count(DISTINCT nullif(itid, 0)) AS threads_n FROM span GROUP BY cpu ORDER BY cpu";

static const char threads_sql[] = SPANS
    ", sums AS (SELECT itid, sum(length) AS running_ns, sum(starts_inside) AS switches_n,"
    "  count(iif(end_state IN ('R', 'R+'), 1, NULL)) AS preempted_n, max(length) AS longest_ns,"
    "  group_concat(DISTINCT cpu) AS cpus FROM span WHERE itid != 0 GROUP BY itid)"
    " SELECT pid, process, tid, thread, running_ns, 100.0 * running_ns / (SELECT length FROM watched) AS cpu_percent, "
    "switches_n,"
    "  preempted_n, longest_ns, cpus FROM sums JOIN threads USING (itid) ORDER BY running_ns DESC, tid LIMIT :limit";

// Of those who had the CPU meanwhile, the one who had it longest.
static const char wakeups_sql[] =
    "WITH worst AS MATERIALIZED (SELECT id, ts, dur, itid, waker_itid FROM thread_state"
    "  WHERE waker_itid IS NOT NULL AND dur IS NOT NULL AND ts >= :from AND ts < :to AND chosen_thread(itid)"
    "  ORDER BY dur DESC, ts LIMIT iif(:limit < 0, 1000, :limit)),"
    " held AS (SELECT w.id, value ->> 0 AS itid, sum(value ->> 1) AS length"
    "  FROM worst w, json_each(cpu_holders(w.id, w.ts, w.ts + w.dur)) GROUP BY 1, 2),"
    " longest AS (SELECT id, itid, max(length) AS length FROM held GROUP BY id)"
    " SELECT w.ts - :start AS woken_at, w.dur AS latency_ns, t.tid, t.thread, nullif(k.tid, 0) AS waker_tid,"
    "  " WAKER_NAME(
        "k") " AS waker, awaited_cpu(w.id) AS cpu, nullif(h.tid, 0) AS holder_tid,"
             "  " HOLDER_NAME(
                 "h") " AS holder, l.length AS held_ns"
                      " FROM worst w JOIN threads t ON t.itid = w.itid JOIN threads k ON k.itid = w.waker_itid"
                      " LEFT JOIN longest l ON l.id = w.id LEFT JOIN threads h ON h.itid = l.itid ORDER BY w.dur DESC, "
                      "w.ts";

static struct sonde_error *run_sched(struct report *report)
{
    TRY(report_require(report, "sched_slice", "scheduling", "--sched"));
    TRY(cpu_holders_register(report));
    TRY(report_table(report, "cpus", "CPUs", cpus_sql));
    TRY(report_table(report, "threads", "Threads, by running time", threads_sql));
    return report_table_if_any(report, "wakeups", "The longest waits from wake-up to running, and who held the CPU",
                               wakeups_sql);
}

const struct report_kind sched_report = {
    .name = "sched",
    .summary = "Run time and switches per CPU and thread, and the worst wake-up latencies",
    .run = run_sched,
};
