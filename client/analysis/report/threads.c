// sonde report threads: where each thread's time went. States are clipped to the time range.
#include "client/analysis/report/report.h"

static const char sql[] =
    "WITH span AS (SELECT itid, state, " REPORT_CLIPPED_DUR " AS length, ts >= :from AS starts_inside,"
    "  iif(waker_itid IS NOT NULL AND ts >= :from, dur, NULL) AS latency"
    "  FROM thread_state WHERE " REPORT_OVERLAPS " AND chosen_thread(itid)),"
    " sums AS (SELECT itid, sum(length * (state = 'Running')) AS running_ns,"
    "  sum(length * (state IN ('R', 'R+'))) AS runnable_ns, sum(length * (state IN ('S', 'I'))) AS sleeping_ns,"
    "  sum(length * (state GLOB 'D*')) AS blocked_ns, sum(state = 'Running' AND starts_inside) AS switches_n,"
    "  count(latency) AS wakeups_n, sum(latency) / count(latency) AS latency_mean_ns,"
    "  percentile(latency, 99) AS latency_p99_ns, max(latency) AS latency_max_ns FROM span GROUP BY itid)"
    " SELECT pid, process, tid, thread, running_ns, runnable_ns, sleeping_ns, blocked_ns, switches_n, wakeups_n,"
    "  latency_mean_ns, latency_p99_ns, latency_max_ns FROM sums JOIN threads USING (itid)"
    " ORDER BY running_ns DESC, tid LIMIT :limit";

static struct sonde_error *run_threads(struct report *report)
{
    TRY(report_require(report, "thread_state", "scheduling", "--sched"));
    return report_table(report, "threads", "Threads, by running time; latency is from wake-up to running", sql);
}

const struct report_kind threads_report = { "threads",
                                            "Running, runnable, sleeping and blocked time, and wake-up latency",
                                            run_threads };
