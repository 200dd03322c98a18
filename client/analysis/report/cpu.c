// sonde report cpu: where the samples fell.
#include "client/analysis/report/stack_report.h"
#include "client/analysis/track/samples.h"

extern const struct metric cpu_metrics[];

static const char events_sql[] =
    "SELECT name AS event, count(s.id) AS samples_n, iif(unit = 'ns', total(event_count), NULL) AS time_ns,"
    " iif(unit = 'ns', NULL, total(event_count)) AS events_n FROM perf_event e LEFT JOIN perf_sample s"
    " ON s.event_type_id = e.event_type_id AND timestamp_trace >= :from AND timestamp_trace < :to"
    " AND chosen_thread(itid) GROUP BY e.event_type_id";

static struct sonde_error *run_cpu(struct report *report)
{
    SCOPED(profile) profile = { 0 };
    TRY(profile_init(&profile, report->trace, &report->selection, report->request, cpu_metrics));
    enum sheet_format format = report->sheet->format;
    if (format == SHEET_JSON || (format == SHEET_TABLE && samples_of(report->trace)->events.count > 1))
        TRY(report_table(report, "events", "Events (choose one with --event)", events_sql));
    return stack_report_print(report, &profile);
}

const struct report_kind cpu_report = {
    .name = "cpu",
    .summary = "Where the CPU time went: functions, callers, callees and the call tree",
    .run = run_cpu,
    .options =
        (const struct extra_option[]){
            { "metric", "METRIC", "samples (default), period, off-cpu or wall" },
            { "event", "EVENT", "which of several sampled events" },
            STACK_REPORT_OPTIONS,
            { 0 },
        },
};
