#include "client/analysis/export/export.h"

#include "client/analysis/track/slices.h"
#include "client/analysis/track/tasks.h"

// Each is `const struct export_kind NAME_export`. In the order of the help.
// clang-format off
#define EXPORTS(X) \
    X(sqlite) \
    X(chrome) \
    X(perfetto) \
    X(csv) \
    X(folded) \
    X(pprof) \
    X(flamegraph)
// clang-format on

#define DECLARE(name) extern const struct export_kind name##_export;
#define ADDRESS(name) &name##_export,

EXPORTS(DECLARE)

const struct export_kind *const export_kinds[] = { EXPORTS(ADDRESS) NULL };

static void exporter_deinit(struct exporter *exporter)
{
    if (exporter->out && exporter->out != stdout)
        fclose(exporter->out);
    buf_deinit(&exporter->pending);
    report_deinit(&exporter->report);
}

static void write_pending(struct exporter *exporter)
{
    if (exporter->pending.size)
        fwrite(exporter->pending.data, 1, exporter->pending.size, exporter->out);
    exporter->pending.size = 0;
}

void export_flush(struct exporter *exporter)
{
    if (exporter->pending.size >= 256 * KIB)
        write_pending(exporter);
}

struct sonde_error *export_run(const struct export_kind *kind, struct trace *trace, const struct request *request,
                               const char *path)
{
    SCOPED(exporter) exporter = { { trace, .request = request, .limit = -1 }, path };
    TRY(report_open(&exporter.report, &request->selection));
    if (kind->opens_path)
        return kind->run(&exporter);
    if (!(exporter.out = path ? fopen(path, "we") : stdout))
        return sonde_error_errno("create %s", path);
    TRY(kind->run(&exporter));
    write_pending(&exporter);
    if (exporter.pending.failed)
        return sonde_error_no_memory();
    return fflush(exporter.out) || ferror(exporter.out) ? sonde_error_errno("write %s", path ? path : "the output")
                                                        : NULL;
}

static const char *find_column(sqlite3_stmt *statement, const char *name)
{
    for (int i = 0; i < sqlite3_column_count(statement); i++)
        if (strcmp(sqlite3_column_name(statement, i), name) == 0)
            return name;
    return NULL;
}

static const char *column_of_type(const struct table *table, enum column_type type)
{
    int column = table_column_of_type(table, type);
    return column < 0 ? NULL : table->spec->columns[column].name;
}

struct sonde_error *export_select(struct exporter *exporter, const char *name, struct buf *sql)
{
    char *all = sqlite3_mprintf("SELECT * FROM main.\"%w\" WHERE 1", name);
    AUTO(sqlite3_stmt) columns = NULL;
    struct sonde_error *err = all ? database_prepare(exporter->report.db, all, &columns) : sonde_error_no_memory();
    buf_append_string(sql, err ? "" : all);
    sqlite3_free(all);
    TRY(err);
    // What has no time stays whole, so that every row that is kept finds its names.
    const struct table *table = trace_table(exporter->report.trace, name);
    const char *ts = table ? column_of_type(table, COLUMN_START) : find_column(columns, "ts");
    const char *dur = table ? column_of_type(table, COLUMN_DURATION) : find_column(columns, "dur");
    if (ts && !exporter->report.selection.whole_time)
        buf_printf(sql, " AND %s < :to AND (%s >= :from OR coalesce(%s + %s > :from, 1))", ts, ts, ts, dur ? dur : "0");
    if (ts && strcmp(name, "callstack") == 0)
        buf_append_string(sql, " AND chosen_thread(coalesce(child_callid, callid))");
    if (ts && find_column(columns, "itid"))
        buf_append_string(sql, " AND (itid IS NULL OR chosen_thread(itid))");
    if (ts && find_column(columns, "ipid"))
        buf_append_string(sql, " AND (ipid IS NULL OR chosen_process(ipid))");
    return sql->failed ? sonde_error_no_memory() : NULL;
}

struct sonde_error *export_prepare_samples(struct exporter *exporter, sqlite3_stmt **ret)
{
    return report_prepare(
        &exporter->report,
        "SELECT ts, name, value, ipid FROM (SELECT ts, dur, value, ipid, itid, coalesce(name, '')"
        " || coalesce(' (cpu ' || cpu || ')', '') || coalesce(' (tid ' || tid || ')', '') AS name FROM counters"
        " UNION ALL SELECT ts, 0, total_load, NULL, NULL, 'cpu.load' FROM cpu_usage"
        " UNION ALL SELECT ts, 0, rd_speed, NULL, NULL, 'disk.read_kb_per_s' FROM diskio"
        " UNION ALL SELECT ts, 0, wr_speed, NULL, NULL, 'disk.write_kb_per_s' FROM diskio"
        " UNION ALL SELECT ts, 0, rx_speed, NULL, NULL, 'net.rx_bytes_per_s' FROM network"
        " UNION ALL SELECT ts, 0, tx_speed, NULL, NULL, 'net.tx_bytes_per_s' FROM network)"
        " WHERE " REPORT_OVERLAPS " AND abs(value + 0.0) < 1e308 AND (ipid IS NULL OR chosen_process(ipid))"
        " AND (itid IS NULL OR chosen_thread(itid))",
        ret);
}

struct sonde_error *export_prepare_frames(struct exporter *exporter, sqlite3_stmt **ret)
{
    return report_prepare(&exporter->report,
                          "SELECT id, ts, dur, series, ipid, frame_no, late FROM frames WHERE " REPORT_OVERLAPS
                          " AND dur IS NOT NULL AND series IS NOT NULL AND chosen_thread(itid)"
                          " AND id IN (SELECT id FROM frame_slice WHERE callstack_id IS NULL) ORDER BY id",
                          ret);
}

bool export_has_slice(const struct exporter *exporter, row_id row)
{
    const struct table *slices = &exporter->report.trace->slices->table;
    int64_t starter = table_get(slices, row, SLICE_CHILD_CALLID);
    return selection_overlaps(&exporter->report.selection, table_get(slices, row, SLICE_TS),
                              table_get(slices, row, SLICE_DUR)) &&
           selection_has_thread(&exporter->report.selection,
                                starter != NO_VALUE ? starter : table_get(slices, row, SLICE_CALLID));
}

int64_t export_pid_of(const struct trace *trace, row_id itid)
{
    int64_t pid = table_get(&trace->tasks->processes, tasks_process_of(trace, itid), PROCESS_PID);
    return pid != NO_VALUE ? pid : table_get(&trace->tasks->threads, itid, THREAD_TID);
}
