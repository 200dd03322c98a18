// sonde report slices: how often and how long, by name. A slice counts, whole, if it starts in the time range.
#include "client/analysis/report/report.h"

static const char sql[] =
    "SELECT count(*) AS count_n, sum(dur) AS total_ns, sum(self_dur) AS self_ns, min(dur) AS min_ns,"
    " sum(dur) / count(dur) AS mean_ns, percentile(dur, 50) AS p50_ns, percentile(dur, 99) AS p99_ns, max(dur) AS "
    "max_ns,"
    " (max(ts) - min(ts)) / nullif(count(*) - 1, 0) AS period_ns, count(*) - count(dur) AS unfinished_n, name"
    " FROM callstack WHERE ts >= :from AND ts < :to AND chosen_thread(coalesce(child_callid, callid))"
    " GROUP BY name ORDER BY total_ns DESC, name LIMIT :limit";

static struct sonde_error *run_slices(struct report *report)
{
    TRY(report_require(report, "callstack", "slices", "--sections"));
    return report_table(report, "slices", "Slices, by total time", sql);
}

const struct report_kind slices_report = { "slices",
                                           "Count, total, self time, percentiles and period of each slice name",
                                           run_slices };
