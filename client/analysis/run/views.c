// The views of a merged trace. Each hides the usual one of its name, and adds the device in front.
#include <ctype.h>

#include "client/analysis/run/merge.h"
#include "client/analysis/sql/database.h"

// A view's device is that of the row of `table` which its column `key` names. `http` has every column of its table.
static const struct {
    const char *view, *key, *table;
} keyed_views[] = {
    { "allocations", "id", "native_hook" },   { "arguments", "argset", "args" },
    { "binder", "id", "binder_transaction" }, { "counters", "filter_id", "measure_filter" },
    { "frames", "id", "frame_slice" },        { "heap_changes", "ipid", "process" },
    { "samples", "id", "perf_sample" },       { "sched", "id", "sched_slice" },
    { "slices", "id", "callstack" },          { "states", "id", "thread_state" },
    { "syscalls", "id", "syscall" },          { "threads", "itid", "thread" },
    { "tracepoints", "id", "tracepoint" },
};

static const char other_views[] =
    "CREATE TEMP VIEW loss AS SELECT device, repeat, ts, dur, ts - origin_ts AS since_start, source, cpu, events,"
    " reason FROM data_loss JOIN run_trace USING (device, repeat);"
    "CREATE TEMP VIEW health AS SELECT * FROM (SELECT device, repeat, severity, kind, trace || ': ' || detail AS detail"
    " FROM run_finding UNION ALL SELECT NULL, NULL, 'ok', 'complete', 'no failure, loss or damage is recorded'"
    " WHERE NOT EXISTS (SELECT 1 FROM run_finding WHERE severity = 'warning'))"
    " ORDER BY severity != 'ok', kind != 'failed', kind != 'outlier', severity = 'note';";

void merge_append_views(struct buf *sql)
{
    for (size_t i = 0; i < COUNT_OF(keyed_views); i++)
        buf_printf(sql,
                   "CREATE TEMP VIEW %1$s AS SELECT (SELECT device FROM %3$s WHERE id = v.%2$s) AS device,"
                   " (SELECT repeat FROM %3$s WHERE id = v.%2$s) AS repeat, * FROM main.%1$s v;",
                   keyed_views[i].view, keyed_views[i].key, keyed_views[i].table);
    buf_append_string(sql, other_views);
}

static bool is_in_word(char c)
{
    return isalnum((uint8_t)c) || c == '_';
}

bool merge_mentions(const char *sql, const char *name)
{
    for (const char *at = sql; (at = strcasestr(at, name)); at++)
        if ((at == sql || !is_in_word(at[-1])) && !is_in_word(at[strlen(name)]))
            return true;
    return false;
}

struct sonde_error *merge_expand_views(struct trace *merged, const char *sql, struct buf *out)
{
    static const char views_sql[] = "SELECT name, sql FROM sqlite_master WHERE type = 'view'"
                                    " UNION ALL SELECT name, sql FROM sqlite_temp_master";
    AUTO(sqlite3) db = NULL;
    AUTO(sqlite3_stmt) views = NULL;
    TRY(database_open(merged, &db));
    TRY(database_prepare(db, views_sql, &views));
    buf_printf(out, "%s\n", sql);
    for (size_t known = 0; known < out->size; sqlite3_reset(views)) {
        known = out->size;
        while (sqlite3_step(views) == SQLITE_ROW) {
            const char *name = (const char *)sqlite3_column_text(views, 0);
            const char *text = (const char *)sqlite3_column_text(views, 1);
            if (name && text && merge_mentions(buf_string(out), name) && !strstr(buf_string(out), text))
                buf_printf(out, "%s\n", text);
        }
    }
    return out->failed ? sonde_error_no_memory() : NULL;
}
