// sonde report sysevents and sonde report log: what happened on the device, and what was said.
#include <strings.h>

#include "client/analysis/report/report.h"

// chosen_process(NULL) is true only without --process.
#define CHOSEN                                                                                                         \
    "ts >= :from AND ts < :to"                                                                                         \
    " AND (chosen_process(NULL) OR pid IN (SELECT pid FROM process WHERE chosen_process(ipid)))"

#define EVENTS                                                                                                         \
    " FROM hisys_all_event WHERE " CHOSEN " AND (:domain IS NULL OR upper(domain) GLOB upper(:domain))"                \
    " AND (:name IS NULL OR upper(event_name) GLOB upper(:name))"

#define EVENT_LIST(condition)                                                                                          \
    "SELECT ts - :start AS time_at, event_name AS event, pid, process, info" EVENTS condition                          \
    " ORDER BY ts, id LIMIT :limit"

#define LINES                                                                                                          \
    " FROM log WHERE " CHOSEN " AND (:tag IS NULL OR tag = :tag OR tag GLOB :tag)"                                     \
    " AND (:level IS NULL OR instr('DIWEF', level) >= instr('DIWEF', upper(substr(:level, 1, 1))))"                    \
    " AND (:grep IS NULL OR instr(lower(context), lower(:grep)))"

static const char event_counts_sql[] =
    "SELECT domain, event_name AS event, count(*) AS count_n, min(ts) - :start AS first_at,"
    " max(ts) - :start AS last_at" EVENTS " GROUP BY 1, 2 ORDER BY 1, 2";

static const char line_counts_sql[] =
    "SELECT tag, count(*) AS lines_n, sum(level IS 'W') AS warnings_n, sum(instr('EF', level) > 0) AS errors_n,"
    " count(cut_bytes) AS cut_n" LINES " GROUP BY tag ORDER BY 2 DESC, tag";

static const char lines_sql[] =
    "SELECT ts - :start AS time_at, level, tag, pid, context AS line" LINES " ORDER BY ts, id LIMIT :limit";

// A source that has nothing to tell is good news, and no error.
static struct sonde_error *require_source(struct report *report, const char *plugin, const char *table,
                                          const char *what, const char *flag)
{
    AUTO(sqlite3_stmt) sources = NULL;
    TRY(report_prepare(report, "SELECT 1 FROM source WHERE name = ?", &sources));
    sqlite3_bind_text(sources, 1, plugin, -1, SQLITE_STATIC);
    return sqlite3_step(sources) == SQLITE_ROW ? NULL : report_require(report, table, what, flag);
}

static struct sonde_error *run_sysevents(struct report *report)
{
    TRY(require_source(report, "hisysevent-plugin", "hisys_all_event", "system events", "--sysevents"));
    if (report->sheet->format != SHEET_CSV) {
        TRY(report_table(report, "counts", "Kinds of events", event_counts_sql));
        TRY(report_table_if_any(report, "faults", "Crashes, kills and warnings", EVENT_LIST(" AND type = 1")));
    }
    return report_table(report, "events", "Events in order", EVENT_LIST(""));
}

static bool is_level(const char *word)
{
    static const char *const levels[] = { "debug", "info", "warning", "error", "fatal" };
    for (size_t i = 0; *word && i < COUNT_OF(levels); i++)
        if (strncasecmp(levels[i], word, strlen(word)) == 0)
            return true;
    return false;
}

static struct sonde_error *run_log(struct report *report)
{
    const char *level = request_option(report->request, "level");
    if (level && !is_level(level))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "--level takes debug, info, warn, error or fatal");
    TRY(require_source(report, "hilog-plugin", "log", "log lines", "--log"));
    if (report->sheet->format != SHEET_CSV)
        TRY(report_table(report, "logs", "Logs", line_counts_sql));
    return report_table(report, "lines", "Lines in order", lines_sql);
}

static const struct extra_option sysevents_options[] = {
    { "domain", "PATTERN", "only events of such a domain" },
    { "name", "PATTERN", "only events with such a name" },
    { NULL },
};

static const struct extra_option log_options[] = {
    { "level", "LEVEL", "only from this level on: debug, info, warn, error or fatal" },
    { "tag", "PATTERN", "only such logs: kernel, stdout, stderr or a file's path" },
    { "grep", "TEXT", "only lines that contain it, in any case" },
    { NULL },
};

const struct report_kind sysevents_report = { "sysevents", "Crashes, OOM kills, kernel warnings, processes and hotplug",
                                              run_sysevents, sysevents_options };

const struct report_kind log_report = { "log", "Lines of the kernel's log, followed files and the command's output",
                                        run_log, log_options };
