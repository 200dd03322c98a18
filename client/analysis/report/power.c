// sonde report power: joules and mean watts of each meter, estimates for processes, sensors and abnormal events.
#include "client/analysis/report/report.h"

// An interval that the range cuts counts in proportion.
#define CUT(table) "(SELECT *, " REPORT_CLIPPED_DUR " AS length FROM " table " WHERE ts < :to AND ts + dur > :from)"

// The mean is over the time that was measured, so a gap does not lower it.
static const char meters_sql[] =
    "SELECT meter, round(total(joules * length / dur), 6) AS joules,"
    " round(total(joules * length / dur) * 1e9 / total(length), 3) AS mean_watts,"
    " CAST(total(length) AS INT) AS measured_ns, iif(min(counted), 'counted', 'sampled') AS method"
    " FROM " CUT("power_energy") " GROUP BY meter HAVING measured_ns > 0 ORDER BY 2 DESC, meter LIMIT :limit";

static const char processes_sql[] = "WITH cut AS " CUT(
    "power_process") " SELECT p.name AS process, p.pid, CAST(round(total(1.0 * cpu_time * length / dur)) AS INT) AS "
                     "cpu_time_ns,"
                     "  round(sum(estimated_joules * length / dur), 6) AS estimated_joules, max(basis) AS basis"
                     " FROM cut JOIN process p ON p.id = cut.ipid WHERE chosen_process(cut.ipid)"
                     " GROUP BY cut.ipid HAVING cpu_time_ns > 0 ORDER BY 4 DESC, 3 DESC, p.pid LIMIT :limit";

static const char sensors_sql[] =
    "SELECT sensor, unit, round(min(first), 3) AS first, round(min(last), 3) AS last, round(min(value), 3) AS min,"
    " round(avg(value), 3) AS mean, round(max(value), 3) AS max"
    " FROM (SELECT *, first_value(value) OVER whole AS first, last_value(value) OVER whole AS last FROM power_reading"
    "  WHERE ts >= :from AND ts < :to WINDOW whole AS"
    "  (PARTITION BY sensor, unit ORDER BY ts ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING))"
    " GROUP BY sensor, unit ORDER BY unit = 'state', sensor LIMIT :limit";

static const char events_sql[] =
    "SELECT max(ts, :from) - :start AS start_at, " REPORT_CLIPPED_DUR " AS duration_ns, kind, subject,"
    " round(worst, 3) AS worst, threshold FROM power_event WHERE " REPORT_OVERLAPS " ORDER BY ts, kind LIMIT :limit";

static struct sonde_error *run_power(struct report *report)
{
    if (!trace_table(report->trace, "power_energy")->count && !trace_table(report->trace, "power_process")->count &&
        !trace_table(report->trace, "power_event")->count)
        TRY(report_require(report, "power_reading", "readings of power or heat", "--power"));
    TRY(report_table_if_any(report, "meters", "Energy (meters may contain one another: do not add them up)",
                            meters_sql));
    TRY(report_table_if_any(report, "processes", "Processes (an estimate from CPU time, not a measurement)",
                            processes_sql));
    TRY(report_table_if_any(report, "sensors", "Sensors", sensors_sql));
    return report_table_if_any(report, "events", "Abnormal events", events_sql);
}

const struct report_kind power_report = { "power", "Joules and mean watts, temperatures, and estimates for processes",
                                          run_power };
