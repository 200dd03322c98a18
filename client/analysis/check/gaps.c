#include "client/analysis/check/gaps.h"

#include <fnmatch.h>
#include <math.h>

#define KERNEL (DATA_SCHEDULING | DATA_COUNTERS)

// The first match counts. A source that is not listed may feed anything.
static const struct {
    const char *pattern;
    unsigned kinds;
} sources[] = {
    { "sections-plugin", DATA_SLICES | DATA_COUNTERS },
    { "watch-plugin", DATA_SLICES | DATA_COUNTERS },
    { "calls-plugin", DATA_SLICES },
    { "probe-plugin", DATA_SLICES },
    { "*ftrace*", KERNEL },
    { "*perf-plugin", DATA_SAMPLES },
    { "perf.data", DATA_SAMPLES | DATA_HEAP },
    { "nativehook", DATA_HEAP },
    { "hookdaemon", DATA_HEAP },
    { "memory-plugin", DATA_MEMORY },
    { "cpu-plugin", DATA_LOAD },
    { "process-plugin", DATA_LOAD | DATA_MEMORY },
    { "diskio-plugin", DATA_LOAD },
    { "network-plugin", DATA_LOAD },
    { "*hidump*", DATA_FRAMES },
    { "*hilog*", DATA_JOURNAL },
    { "hisysevent-plugin", DATA_JOURNAL },
    { "network-profiler", DATA_SLICES },
    { "xpower-plugin", DATA_LOAD | DATA_COUNTERS },
    { "gpu-plugin", DATA_LOAD | DATA_COUNTERS },
    { "sonde-*", DATA_JOURNAL },
};

// Rows without a source bear on all data. A cut only takes the end away, so it is no gap among the events that are
// there.
static const char findings_sql[] =
    "SELECT source, ts, ts + dur, NULL, 1, events FROM data_loss"
    " UNION ALL SELECT name, NULL, NULL, name || ' failed', 0, NULL FROM source WHERE state = 'failed'"
    " UNION ALL SELECT NULL, ts, coalesce((SELECT min(ts) FROM journal WHERE source = 'session' AND text = 'resumed'"
    "  AND ts >= pause.ts), (SELECT end_ts FROM trace_range)), 'the recording was paused', 1, NULL"
    "  FROM journal AS pause WHERE source = 'session' AND text = 'paused'"
    " UNION ALL SELECT iif(kind = 'heap', 'nativehook', NULL), NULL, NULL, detail,"
    "  kind NOT IN ('cut', 'stopped'), NULL FROM problem"
    "  WHERE severity = 'warning' AND kind IN ('cut', 'stopped', 'damage', 'split', 'heap') ORDER BY 2";

static const char markers_sql[] = "SELECT 1 FROM callstack WHERE coalesce(cat, '') NOT IN ('section', 'instant', "
                                  "'frame', 'call', 'probe', 'http') LIMIT 1";

enum finding_column {
    FINDING_SOURCE,
    FINDING_FROM,
    FINDING_TO,
    FINDING_TEXT,
    FINDING_IS_GAP,
    FINDING_EVENTS,
};

void gaps_deinit(struct gaps *gaps)
{
    vec_deinit(&gaps->all);
    buf_deinit(&gaps->reason);
}

// The kernel's loss bears on slices only if some have come from there.
static unsigned kinds_of(const char *source, bool has_markers)
{
    for (size_t i = 0; source && i < COUNT_OF(sources); i++)
        if (fnmatch(sources[i].pattern, source, 0) == 0)
            return sources[i].kinds | (sources[i].kinds == KERNEL && has_markers ? DATA_SLICES : 0);
    return DATA_ANY;
}

static bool add_gap(struct gaps *gaps, struct gap gap)
{
    struct gap *last = gaps->all.count ? &gaps->all.items[gaps->all.count - 1] : NULL;
    if (!last || last->to < gap.from)
        return vec_push(&gaps->all, gap);
    last->to = MAX(last->to, gap.to);
    return true;
}

struct sonde_error *gaps_find(struct gaps *gaps, sqlite3 *db, const struct selection *selection, unsigned kinds)
{
    AUTO(sqlite3_stmt) markers = NULL;
    AUTO(sqlite3_stmt) findings = NULL;
    TRY(database_prepare(db, markers_sql, &markers));
    TRY(database_prepare(db, findings_sql, &findings));
    int result = sqlite3_step(findings);
    bool has_markers = result == SQLITE_ROW && kinds & DATA_SLICES && sqlite3_step(markers) == SQLITE_ROW;
    for (; result == SQLITE_ROW; result = sqlite3_step(findings)) {
        const char *source = (const char *)sqlite3_column_text(findings, FINDING_SOURCE);
        const char *text = (const char *)sqlite3_column_text(findings, FINDING_TEXT);
        struct gap gap = { -TIME_LIMIT, TIME_LIMIT };
        if (sqlite3_column_type(findings, FINDING_TO) != SQLITE_NULL)
            gap = (struct gap){ sqlite3_column_int64(findings, FINDING_FROM),
                                sqlite3_column_int64(findings, FINDING_TO) };
        bool is_outside = !selection->whole_time && (gap.to < selection->from || gap.from >= selection->to);
        if (is_outside || !(kinds_of(source, has_markers) & kinds))
            continue;
        bool is_counted = sqlite3_column_type(findings, FINDING_EVENTS) != SQLITE_NULL;
        gaps->events += is_counted ? sqlite3_column_double(findings, FINDING_EVENTS) : INFINITY;
        if (!gaps->reason.size)
            buf_printf(&gaps->reason, "%s%s", text ? text : source, text ? "" : " lost data");
        if (sqlite3_column_int(findings, FINDING_IS_GAP) && !add_gap(gaps, gap))
            return sonde_error_no_memory();
    }
    return gaps->reason.failed ? sonde_error_no_memory() : result == SQLITE_DONE ? NULL : database_error(db);
}

bool gaps_touch(const struct gaps *gaps, int64_t from, int64_t to)
{
    size_t low = 0, high = gaps->all.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (gaps->all.items[middle].to < from)
            low = middle + 1;
        else
            high = middle;
    }
    return low < gaps->all.count && gaps->all.items[low].from <= to;
}
