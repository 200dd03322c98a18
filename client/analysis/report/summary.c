// sonde report summary: a few lines about each kind of data that the trace holds.
#include "client/analysis/report/stack_report.h"
#include "client/analysis/track/samples.h"

#define SAMPLED " WHERE ts >= :from AND ts < :to"
#define TOP " LIMIT iif(:limit < 0, -1, min(:limit, 10))"

extern const struct metric cpu_metrics[];

// Not in SQL, which would sort millions of samples to group them.
static struct sonde_error *print_functions(struct report *report, const char *title)
{
    bool sampled = false;
    VEC_EACH(event, &samples_of(report->trace)->events)
        sampled |= event->count && !event->off_cpu;
    SCOPED(profile) profile = { .trace = report->trace, .request = report->request };
    if (sampled)
        TRY(profile_init(&profile, report->trace, &report->selection, report->request, cpu_metrics));
    struct report brief = *report;
    brief.limit = MIN(report->limit, 10);
    return stack_report_print_hottest(&brief, &profile, title);
}

static const struct {
    const char *name, *title, *sql;
    struct sonde_error *(*print)(struct report *report, const char *title); // In place of `sql`.
} sections[] = {
    { "range", "Range",
      "SELECT :from - :start AS from_at, min(:to, :end) - :start AS to_at, min(:to, :end) - :from AS span_ns,"
      " (SELECT count(*) FROM process WHERE id AND chosen_process(id)) AS processes_n,"
      " (SELECT count(*) FROM thread WHERE id AND chosen_thread(id)) AS threads_n,"
      " (SELECT count(*) FROM callstack" SAMPLED " AND chosen_thread(coalesce(child_callid, callid))) AS slices_n"
      " FROM trace_range WHERE start_ts IS NOT NULL" },
    { "cpus", "CPUs",
      "SELECT cpu, sum(length) AS busy_ns, 100.0 * sum(length) / (" REPORT_SCHED_SPAN ") AS busy_share_percent,"
      " count(*) AS switches_n FROM (SELECT cpu, " REPORT_CLIPPED_DUR " AS length FROM sched_slice"
      " WHERE " REPORT_OVERLAPS " AND itid AND chosen_thread(itid)) GROUP BY cpu" },
    { "processes", "Processes that ran the most",
      "SELECT pid, coalesce(process, thread) AS process, count(*) AS threads_n, sum(length) AS running_ns FROM"
      " (SELECT itid, sum(" REPORT_CLIPPED_DUR ") AS length FROM sched_slice"
      " WHERE " REPORT_OVERLAPS " AND itid AND chosen_thread(itid) GROUP BY itid) JOIN threads USING (itid)"
      " GROUP BY coalesce(ipid, -itid) ORDER BY running_ns DESC" TOP },
    { "slices", "Slices with the most self time",
      "SELECT count(*) AS count_n, sum(dur) AS total_ns, sum(self_dur) AS self_ns, name FROM callstack" SAMPLED
      " AND cookie IS NULL AND chosen_thread(callid) GROUP BY name ORDER BY self_ns DESC" TOP },
    { "functions", "Functions with the most samples", .print = print_functions },
    { "load", "System load",
      "SELECT avg(total_load) AS mean_percent, max(total_load) AS peak_percent, avg(user_load) AS user_percent,"
      " avg(system_load) AS system_percent FROM cpu_usage" SAMPLED " HAVING count(*)" },
    { "traffic", "Disk and network",
      "SELECT 'disk' AS device, 1024 * round(total(rd_speed * dur) / 1e9) AS in_bytes,"
      " 1024 * round(total(wr_speed * dur) / 1e9) AS out_bytes FROM diskio" SAMPLED " HAVING count(*)"
      " UNION ALL SELECT 'network', round(total(rx_speed * dur) / 1e9), round(total(tx_speed * dur) / 1e9)"
      " FROM network" SAMPLED " HAVING count(*)" },
    { "sampled_processes", "Sampled processes",
      "WITH sample AS (SELECT ipid, iif(name = 'cpu.time_ms', value, NULL) AS ms,"
      " iif(name = 'mem.rss', value, NULL) AS rss FROM counters" SAMPLED " AND name IN ('cpu.time_ms', 'mem.rss')"
      " AND ipid AND itid IS NULL),"
      " listed AS (SELECT ipid, coalesce(own_cpu_time, cpu_time) AS ms, rss_kb AS rss FROM live_process" SAMPLED "),"
      " spent AS (SELECT ipid, min(ms) AS first, max(ms) AS last, max(rss) AS rss FROM sample GROUP BY ipid"
      " UNION ALL SELECT ipid, min(ms), max(ms), max(rss) FROM listed GROUP BY ipid)"
      // A process that was born in the range has spent there what its first sample shows.
      " SELECT pid, name AS process, 1000000 * max(last - iif(start_ts >= :from, 0, first)) AS cpu_time_ns,"
      " 1024 * max(rss) AS peak_rss_bytes"
      " FROM spent JOIN process USING (ipid) WHERE chosen_process(ipid) GROUP BY ipid ORDER BY 3 DESC, 4 DESC" TOP },
    { "heap", "Heap",
      "SELECT kind, total(allocations) AS count_n, total(allocated) AS allocated_bytes,"
      " total(allocated - released) AS growth_bytes FROM heap_changes" SAMPLED
      " AND chosen_thread(itid) GROUP BY kind" },
    { "frames", "Frames",
      "SELECT count(*) AS count_n, sum(flag = 1) AS late_n, percentile(dur, 50) AS p50_ns, max(dur) AS max_ns"
      " FROM frame_slice" SAMPLED " AND type = 0 AND flag IS NOT 2 AND chosen_thread(itid) HAVING count(*)" },
};

static struct sonde_error *run_summary(struct report *report)
{
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        TRY(sections[i].print ? sections[i].print(report, sections[i].title)
                              : report_table_if_any(report, sections[i].name, sections[i].title, sections[i].sql));
    return NULL;
}

const struct report_kind summary_report = { "summary",
                                            "CPUs, the busiest processes and slices, memory, disk and network",
                                            run_summary };
