// Trace-event JSON: names, slices, frames and counters. Times have three decimals, so no nanosecond is lost.
#include <inttypes.h>

#include "client/analysis/export/export.h"
#include "client/analysis/track/args.h"
#include "client/analysis/track/slices.h"
#include "client/analysis/track/tasks.h"
#include "common/escape.h"

static void put_int(struct buf *out, const char *key, int64_t value)
{
    buf_append_string(out, key);
    number_append_int(out, value);
}

static void put_time(struct buf *out, const char *key, int64_t ns)
{
    buf_printf(out, "%s%s%lld.%03d", key, ns < 0 ? "-" : "", llabs(ns) / 1000, (int)(llabs(ns) % 1000));
}

static void put_text(struct exporter *exporter, const char *key, string_id text)
{
    if (!text)
        return;
    buf_append_string(&exporter->pending, key);
    json_append_text(&exporter->pending, strings_bytes(&exporter->report.trace->strings, text));
}

static void open_event(struct exporter *exporter, char phase, int64_t pid, int64_t tid)
{
    export_flush(exporter);
    buf_printf(&exporter->pending, ",\n{\"ph\":\"%c\",\"pid\":%" PRId64 ",\"tid\":%" PRId64, phase, pid, tid);
}

static void write_name(struct exporter *exporter, const char *kind, int64_t pid, int64_t tid, string_id name)
{
    if (!name)
        return;
    open_event(exporter, 'M', pid, tid);
    buf_printf(&exporter->pending, ",\"name\":\"%s_name\"", kind);
    put_text(exporter, ",\"args\":{\"name\":", name);
    buf_append_string(&exporter->pending, "}}");
}

static void write_names(struct exporter *exporter)
{
    const struct trace *trace = exporter->report.trace;
    const struct table *processes = &trace->tasks->processes, *threads = &trace->tasks->threads;
    TABLE_EACH(ipid, processes)
        if (selection_has_process(&exporter->report.selection, ipid))
            write_name(exporter, "process", table_get(processes, ipid, PROCESS_PID), 0,
                       table_get_text(processes, ipid, PROCESS_NAME));
    TABLE_EACH(itid, threads)
        if (selection_has_thread(&exporter->report.selection, itid))
            write_name(exporter, "thread", export_pid_of(trace, itid), table_get(threads, itid, THREAD_TID),
                       table_get_text(threads, itid, THREAD_NAME));
}

static void put_arguments(struct exporter *exporter, row_id set)
{
    const struct table *args = &exporter->report.trace->args->table;
    struct buf *out = &exporter->pending;
    ARGS_EACH(row, exporter->report.trace, set) {
        put_text(exporter, row == set ? ",\"args\":{" : ",", table_get_text(args, row, ARG_KEY));
        buf_append_byte(out, ':');
        int64_t type = table_get(args, row, ARG_DATATYPE);
        struct value value = table_value(args, row, ARG_VALUE);
        if (value.type == VALUE_NULL || (type == ARG_TYPE_TEXT && !value.integer))
            buf_append_string(out, "null");
        else if (type == ARG_TYPE_TEXT)
            put_text(exporter, "", (string_id)value.integer);
        else if (type == ARG_TYPE_BOOL)
            buf_append_string(out, value.integer ? "true" : "false");
        else if (type == ARG_TYPE_REAL)
            number_append_real(out, value.real);
        else
            number_append_int(out, value.integer);
    }
    buf_append_string(out, set == NO_ROW ? "" : "}");
}

static void open_slice(struct exporter *exporter, row_id row, char phase, int64_t ts)
{
    const struct trace *trace = exporter->report.trace;
    const struct table *slices = &trace->slices->table;
    row_id owner = table_get_row(slices, row, SLICE_CALLID), starter = table_get_row(slices, row, SLICE_CHILD_CALLID);
    open_event(exporter, phase, export_pid_of(trace, owner),
               table_get(&trace->tasks->threads, starter == NO_ROW ? owner : starter, THREAD_TID));
    put_time(&exporter->pending, ",\"ts\":", ts);
    put_text(exporter, ",\"name\":", table_get_text(slices, row, SLICE_NAME));
    put_text(exporter, ",\"cat\":", table_get_text(slices, row, SLICE_CAT));
    if (starter == NO_ROW)
        return;
    // Viewers want a category on async events, and an id that no other open one has.
    buf_append_string(&exporter->pending, table_get_text(slices, row, SLICE_CAT) ? "" : ",\"cat\":\"\"");
    put_int(&exporter->pending, ",\"id\":", (int64_t)row + 1);
}

// Viewers ignore "depth" and "cookie". With them, the slices come back as they were.
static void write_slice(struct exporter *exporter, row_id row)
{
    const struct table *slices = &exporter->report.trace->slices->table;
    int64_t ts = table_get(slices, row, SLICE_TS), dur = table_get(slices, row, SLICE_DUR),
            cookie = table_get(slices, row, SLICE_COOKIE);
    open_slice(exporter, row, cookie != NO_VALUE ? 'b' : dur == NO_VALUE ? 'B' : 'X', ts);
    if (cookie != NO_VALUE) {
        put_int(&exporter->pending, ",\"cookie\":", cookie);
    } else if (dur != NO_VALUE) {
        put_time(&exporter->pending, ",\"dur\":", dur);
        put_int(&exporter->pending, ",\"depth\":", table_get(slices, row, SLICE_DEPTH));
    }
    put_arguments(exporter, table_get_row(slices, row, SLICE_ARGSET));
    buf_append_byte(&exporter->pending, '}');
    if (cookie != NO_VALUE && dur != NO_VALUE) {
        open_slice(exporter, row, 'e', ts + dur);
        buf_append_byte(&exporter->pending, '}');
    }
}

static int64_t pid_at(const struct exporter *exporter, sqlite3_stmt *rows, int column)
{
    return table_get(&exporter->report.trace->tasks->processes, (row_id)sqlite3_column_int64(rows, column),
                     PROCESS_PID);
}

static void open_frame(struct exporter *exporter, sqlite3_stmt *frames, char phase, int64_t ts)
{
    int64_t pid = pid_at(exporter, frames, SHOWN_IPID);
    open_event(exporter, phase, pid, pid);
    put_time(&exporter->pending, ",\"ts\":", ts);
    buf_append_string(&exporter->pending, ",\"cat\":\"frame\",\"name\":");
    json_append_text(&exporter->pending, bytes_of_string((const char *)sqlite3_column_text(frames, SHOWN_SERIES)));
    put_int(&exporter->pending,
            ",\"id\":", exporter->report.trace->slices->table.count + sqlite3_column_int64(frames, SHOWN_ID) + 1);
}

// As async slices, because a frame does not nest with those of its thread.
static struct sonde_error *write_frames(struct exporter *exporter)
{
    AUTO(sqlite3_stmt) frames = NULL;
    TRY(export_prepare_frames(exporter, &frames));
    int result;
    while ((result = sqlite3_step(frames)) == SQLITE_ROW) {
        int64_t ts = sqlite3_column_int64(frames, SHOWN_TS);
        open_frame(exporter, frames, 'b', ts);
        put_int(&exporter->pending, ",\"args\":{\"frame\":", sqlite3_column_int64(frames, SHOWN_NUMBER));
        buf_printf(&exporter->pending, ",\"late\":%s}}", sqlite3_column_int(frames, SHOWN_LATE) ? "true" : "false");
        open_frame(exporter, frames, 'e', ts + sqlite3_column_int64(frames, SHOWN_DUR));
        buf_append_byte(&exporter->pending, '}');
    }
    return result == SQLITE_DONE ? NULL : database_error(exporter->report.db);
}

static struct sonde_error *write_counters(struct exporter *exporter)
{
    struct buf *out = &exporter->pending;
    AUTO(sqlite3_stmt) samples = NULL;
    TRY(export_prepare_samples(exporter, &samples));
    int result;
    while ((result = sqlite3_step(samples)) == SQLITE_ROW) {
        open_event(exporter, 'C', pid_at(exporter, samples, SAMPLE_IPID), 0);
        put_time(out, ",\"ts\":", sqlite3_column_int64(samples, SAMPLE_TS));
        buf_append_string(out, ",\"name\":");
        json_append_text(out, bytes_of_string((const char *)sqlite3_column_text(samples, SAMPLE_NAME)));
        buf_append_string(out, ",\"args\":{\"value\":");
        if (sqlite3_column_type(samples, SAMPLE_VALUE) == SQLITE_INTEGER)
            number_append_int(out, sqlite3_column_int64(samples, SAMPLE_VALUE));
        else
            number_append_real(out, sqlite3_column_double(samples, SAMPLE_VALUE));
        buf_append_string(out, "}}");
    }
    return result == SQLITE_DONE ? NULL : database_error(exporter->report.db);
}

static struct sonde_error *export_chrome(struct exporter *exporter)
{
    // Counters of the whole device are filed under pid 0, which goes first.
    buf_append_string(
        &exporter->pending,
        "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n"
        "{\"ph\":\"M\",\"pid\":0,\"tid\":0,\"name\":\"process_sort_index\",\"args\":{\"sort_index\":-1}}");
    write_names(exporter);
    TABLE_EACH(row, &exporter->report.trace->slices->table)
        if (export_has_slice(exporter, row))
            write_slice(exporter, row);
    TRY(write_frames(exporter));
    TRY(write_counters(exporter));
    buf_append_string(&exporter->pending, "\n]}\n");
    return NULL;
}

const struct export_kind chrome_export = { "chrome", "Trace-event JSON with slices, frames and counters",
                                           export_chrome };
