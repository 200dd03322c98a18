// sonde info: where a trace came from, what it holds, and how far it can be trusted.
#include <inttypes.h>

#include "client/analysis/report/report.h"
#include "client/analysis/track/health.h"
#include "client/analysis/track/tasks.h"
#include "common/units.h"

static const char sources_sql[] =
    "SELECT name AS source, records AS records_n, bytes AS size_bytes, delivered AS delivered_n, lost AS lost_n,"
    " delivered + lost AS produced_n, state FROM source WHERE name NOT LIKE 'sonde-%' OR lost ORDER BY name";

static const char loss_sql[] = "SELECT source, max(since_start, 0) AS from_at, max(since_start + dur, 0) AS to_at, cpu,"
                               " events AS events_n, reason FROM loss ORDER BY ts LIMIT :limit";

static const char events_sql[] = "SELECT source, event_name AS event, count AS count_n FROM stat"
                                 " WHERE stat_type = 'received' AND count ORDER BY count DESC, event LIMIT :limit";

static void print_wall_time(const struct trace *trace, struct sheet *sheet)
{
    time_t seconds = (time_t)(((uint64_t)trace->start - trace->clocks.boottime + trace->clocks.realtime) / NS_PER_S);
    struct tm parts;
    char text[40];
    if (!trace->clocks.realtime || !gmtime_r(&seconds, &parts) ||
        !strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", &parts))
        return;
    sheet_string(sheet, "recorded");
    sheet_string(sheet, text);
}

// People read the values as one column of text; programs get numbers.
static void print_number(struct sheet *sheet, const char *name, int64_t value, const char *spelled)
{
    sheet_string(sheet, name);
    if (sheet->format == SHEET_TABLE)
        sheet_string(sheet, spelled);
    else
        sheet_int(sheet, value);
}

static void print_facts(const struct trace *trace, struct sheet *sheet)
{
    const struct table *meta = &trace->health->meta;
    sheet_begin(sheet, "trace", "Trace", SHEET_COLUMNS("name", "value"));
    TABLE_EACH(row, meta) {
        sheet_string(sheet, strings_get(&trace->strings, table_get_text(meta, row, 0)));
        sheet_string(sheet, strings_get(&trace->strings, table_get_text(meta, row, 1)));
    }
    if (trace->start != NO_VALUE) {
        char start[24];
        snprintf(start, sizeof start, "%" PRId64, trace->start);
        print_wall_time(trace, sheet);
        print_number(sheet, "start_ts", trace->start, start);
        print_number(sheet, "span", trace->end - trace->start,
                     units_duration((uint64_t)(trace->end - trace->start)).text);
    }
    row_id processes = trace->tasks->processes.count - 1, threads = trace->tasks->threads.count - 1;
    print_number(sheet, "processes", processes, units_count(processes).text);
    print_number(sheet, "threads", threads, units_count(threads).text);
}

static struct sonde_error *run_info(struct report *report)
{
    print_facts(report->trace, report->sheet);
    TRY(report_table(report, "sources", "Sources", sources_sql));
    TRY(report_table_if_any(report, "loss", "Loss", loss_sql));
    return report_table_if_any(report, "events", "Events", events_sql);
}

struct sonde_error *report_info(struct trace *trace, struct sheet *sheet)
{
    return report_run(&(struct report_kind){ .run = run_info }, trace, &(struct request){ 0 }, 0, sheet);
}
