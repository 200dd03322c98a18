// sonde report frames: rates, frame times and janks. A frame counts, whole, if it starts in the time range.
#include <inttypes.h>

#include "client/analysis/report/report.h"
#include "client/analysis/sources/frame_series.h"
#include "common/units.h"

// Given a budget or NULL, and the factor. OpenHarmony's frames have no series, and are told apart by their thread.
static const char judged_format[] =
    "CREATE TEMP VIEW judged AS SELECT ts, dur, itid, ipid, pid, process, frame_no, swap_dur,"
    " coalesce(series, thread) AS series, coalesce(stated, budget) AS budget, coalesce(dur > %f * stated, late) AS late"
    " FROM frames, (SELECT nullif(%" PRIu64 ", 0) AS stated) WHERE dur IS NOT NULL";

#define CHOSEN " FROM judged WHERE ts >= :from AND ts < :to AND chosen_thread(itid)"

static const char series_sql[] =
    "SELECT pid, process, series, count(*) AS frames_n, round(count(*) * 1e9 / (max(ts + dur) - min(ts)), 1) AS fps,"
    " percentile(dur, 50) AS p50_ns, percentile(dur, 95) AS p95_ns, percentile(dur, 99) AS p99_ns, max(dur) AS max_ns,"
    " percentile(swap_dur, 50) AS swap_ns, percentile(budget, 50) AS budget_ns, sum(late) AS janks_n,"
    " 100.0 * sum(late) / count(*) AS jank_percent" CHOSEN
    " GROUP BY ipid, series ORDER BY frames_n DESC, pid, series LIMIT :limit";

static const char janks_sql[] =
    "SELECT ts - :start AS start_at, dur AS time_ns, swap_dur AS swap_ns, budget AS budget_ns, frame_no AS frame, pid,"
    " series" CHOSEN " AND late ORDER BY dur DESC, ts LIMIT :limit";

static const char rates_sql[] =
    "SELECT pid, p.name AS process, count(*) AS readings_n, min(fps) AS min_fps, round(avg(fps), 1) AS mean_fps,"
    " max(fps) AS max_fps FROM hidump h LEFT JOIN process p ON p.id = h.ipid"
    " WHERE ts >= :from AND ts < :to AND chosen_process(h.ipid) GROUP BY h.ipid ORDER BY pid LIMIT :limit";

static struct sonde_error *run_frames(struct report *report)
{
    const char *stated = request_option(report->request, "budget");
    uint64_t budget = 0;
    if (stated)
        TRY(sonde_error_wrap(units_parse_duration(stated, &budget), "--budget"));
    if (!trace_table(report->trace, "hidump")->count)
        TRY(report_require(report, "frame_slice", "frames", "--fps"));
    SCOPED(buf) judged = { 0 };
    buf_printf(&judged, judged_format, FRAME_LATE_FACTOR, budget);
    TRY(database_execute(report->db, buf_string(&judged)));
    TRY(report_table_if_any(report, "series", "Frames; swap and budget are medians", series_sql));
    TRY(report_table_if_any(report, "janks", "Janks, longest first", janks_sql));
    return report_table_if_any(report, "rates", "Readings of the frame rate", rates_sql);
}

static const struct extra_option options[] = {
    { "budget", "TIME", "how long a frame should take, in place of the trace's own budgets" },
    { NULL },
};

const struct report_kind frames_report = { "frames", "Frame rates, percentiles of frame times, and janks", run_frames,
                                           options };
