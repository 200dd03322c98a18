#include "client/cli/farm/history.h"

#include <endian.h>

#include "common/text.h"

#define TASK_COLUMNS                                                                                                   \
    { "pid", HISTORY_INT_OR_NULL }, { "process" }, { "tid", HISTORY_INT_OR_NULL },                                     \
    {                                                                                                                  \
        "thread"                                                                                                       \
    }

static const char stacks_query[] =
    "WITH heap AS (SELECT kind, itid, stack_id, total(allocations) AS count, total(allocated) AS size,"
    "  total(allocated - released) AS growth FROM main.heap_changes GROUP BY 1, 2, 3),"
    " weight(metric, unit, value, count, itid, id) AS ("
    "  SELECT name, unit, total(event_count), count(*), itid, callchain_id"
    "  FROM perf_sample JOIN perf_event USING (event_type_id) GROUP BY event_type_id, itid, callchain_id"
    "  UNION ALL SELECT kind || '.allocated', 'bytes', size, round(count), itid, stack_id FROM heap WHERE size"
    "  UNION ALL SELECT kind || '.growth', 'bytes', growth, round(count), itid, stack_id FROM heap WHERE growth)"
    " SELECT metric, unit, value, count, pid, process, tid, thread, (SELECT function FROM stacks WHERE stack_id = "
    "w.id),"
    "  (WITH RECURSIVE up AS (SELECT parent_id, depth, function FROM stacks WHERE stack_id = w.id"
    "   UNION ALL SELECT s.parent_id, s.depth, s.function FROM up JOIN stacks s ON s.stack_id = up.parent_id)"
    "   SELECT texts(function) FROM (SELECT function FROM up ORDER BY depth))"
    " FROM weight w LEFT JOIN threads USING (itid) ORDER BY metric, itid, w.id";

#define SYSTEM_COUNTER(table, name, value)                                                                             \
    " UNION ALL SELECT ts, '" name "', " value ", NULL, NULL, NULL, NULL, NULL FROM " table
#define PROCESS_COUNTER(name, value)                                                                                   \
    " UNION ALL SELECT ts, '" name "', " value ", NULL, process_id, process_name, NULL, NULL FROM live_process"

// clang-format off
static const char counters_query[] =
    "SELECT * FROM (SELECT ts, name, value, cpu, pid, process, tid, thread FROM counters"
    SYSTEM_COUNTER("cpu_usage", "sys.cpu.load", "total_load")
    SYSTEM_COUNTER("diskio", "sys.disk.read_bytes_per_s", "1024 * rd_speed")
    SYSTEM_COUNTER("diskio", "sys.disk.write_bytes_per_s", "1024 * wr_speed")
    SYSTEM_COUNTER("network", "sys.net.rx_bytes_per_s", "rx_speed")
    SYSTEM_COUNTER("network", "sys.net.tx_bytes_per_s", "tx_speed")
    PROCESS_COUNTER("process.cpu.load", "cpu_usage")
    PROCESS_COUNTER("process.mem.rss", "rss_kb")
    ") WHERE value NOTNULL ORDER BY name, cpu, pid, tid, ts, value";

const struct history_table history_tables[HISTORY_TABLES] = {
    { "slices", "SELECT ts, dur, self_dur, depth, name, category, pid, process, tid, thread FROM slices ORDER BY id",
      { { "ts", HISTORY_INT }, { "dur", HISTORY_INT_OR_NULL }, { "self_dur", HISTORY_INT_OR_NULL },
        { "depth", HISTORY_INT }, { "name" }, { "category" }, TASK_COLUMNS } },
    { "stacks", stacks_query,
      { { "metric" }, { "unit" }, { "value", HISTORY_INT }, { "events", HISTORY_INT }, TASK_COLUMNS, { "function" },
        { "stack", HISTORY_TEXTS } } },
    { "counters", counters_query,
      { { "ts", HISTORY_INT }, { "name" }, { "value", HISTORY_REAL }, { "cpu", HISTORY_INT_OR_NULL }, TASK_COLUMNS } },
    [HISTORY_TRACES] =
    { "traces", "SELECT :started, :label_names, :label_values, :command, :tags, outcome, error, bytes, start_ts,"
                " end_ts, lost, uncertainty FROM run_trace",
      { { "started", HISTORY_INT }, { "label_names", HISTORY_TEXTS }, { "label_values", HISTORY_TEXTS },
        { "command", HISTORY_TEXTS }, { "tags", HISTORY_TEXTS }, { "outcome" }, { "error" }, { "bytes", HISTORY_INT },
        { "start_ts", HISTORY_INT_OR_NULL }, { "end_ts", HISTORY_INT_OR_NULL }, { "lost", HISTORY_INT_OR_NULL },
        { "uncertainty", HISTORY_INT_OR_NULL } } },
};
// clang-format on

void history_append_definition(const struct history_table *table, struct buf *sql)
{
    static const char *const types[] = { [HISTORY_TEXT] = "String",
                                         [HISTORY_INT] = "Int64",
                                         [HISTORY_INT_OR_NULL] = "Nullable(Int64)",
                                         [HISTORY_REAL] = "Float64",
                                         [HISTORY_TEXTS] = "Array(String)" };
    buf_append_string(sql, "(`run` String, `day` Date, `device` String, `repeat` UInt32, `seq` UInt64");
    for (const struct history_column *column = table->columns; column->name; column++)
        buf_printf(sql, ", `%s` %s", column->name, types[column->type]);
    buf_append_string(sql, ") ENGINE = ReplacingMergeTree() PARTITION BY toYYYYMM(`day`)"
                           " ORDER BY (`run`, `device`, `repeat`, `seq`)");
}

void history_append_column_names(const struct history_table *table, struct buf *sql)
{
    buf_append_string(sql, "(`run`, `day`, `device`, `repeat`, `seq`");
    for (const struct history_column *column = table->columns; column->name; column++)
        buf_printf(sql, ", `%s`", column->name);
    buf_append_byte(sql, ')');
}

uint16_t history_day(const struct sonde_run_info *run)
{
    return (uint16_t)MIN(MAX(run->started / 86400, 0), UINT16_MAX);
}

static void put_number(struct buf *out, uint64_t value, size_t size)
{
    buf_append(out, &(uint64_t){ htole64(value) }, size);
}

static void put_length(struct buf *out, size_t length)
{
    for (; length >= 0x80; length >>= 7)
        buf_append_byte(out, (uint8_t)(length | 0x80));
    buf_append_byte(out, (uint8_t)length);
}

static void put_text(struct buf *out, const void *text)
{
    put_length(out, text ? strlen(text) : 0);
    buf_append_string(out, text ?: "");
}

// The aggregate texts() gives an Array(String) as a blob.
struct texts {
    struct buf items;
    size_t count;
};

static void texts_step(sqlite3_context *context, int argc, sqlite3_value **argv)
{
    struct texts *texts = sqlite3_aggregate_context(context, sizeof *texts);
    if (!texts) {
        sqlite3_result_error_nomem(context);
        return;
    }
    put_text(&texts->items, sqlite3_value_text(argv[0]));
    texts->count++;
}

static void texts_final(sqlite3_context *context)
{
    struct texts *texts = sqlite3_aggregate_context(context, 0) ?: &(struct texts){ 0 };
    SCOPED(buf) array = { 0 };
    put_length(&array, texts->count);
    buf_append(&array, texts->items.data, texts->items.size);
    if (array.failed || texts->items.failed)
        sqlite3_result_error_nomem(context);
    else
        sqlite3_result_blob64(context, array.data, array.size, SQLITE_TRANSIENT);
    buf_deinit(&texts->items);
}

static bool bind_texts(sqlite3_stmt *statement, const char *name, const char *const *texts)
{
    SCOPED(buf) array = { 0 };
    size_t count = 0;
    while (texts[count])
        count++;
    put_length(&array, count);
    for (size_t i = 0; i < count; i++)
        put_text(&array, texts[i]);
    int index = sqlite3_bind_parameter_index(statement, name);
    return !index ||
           (!array.failed && !sqlite3_bind_blob64(statement, index, array.data, array.size, SQLITE_TRANSIENT));
}

struct sonde_error *history_rows_start(struct history_rows *rows, sqlite3 *db)
{
    if (sqlite3_create_function(db, "texts", 1, SQLITE_UTF8, NULL, NULL, texts_step, texts_final) != SQLITE_OK ||
        sqlite3_prepare_v2(db, rows->table->query, -1, &rows->statement, NULL) != SQLITE_OK)
        return sonde_error_create(SONDE_INTERNAL, "%s", sqlite3_errmsg(db));
    sqlite3_stmt *statement = rows->statement;
    sqlite3_bind_int64(statement, sqlite3_bind_parameter_index(statement, ":started"), rows->run->started);
    bool bound = bind_texts(statement, ":label_names", rows->run->label_names) &&
                 bind_texts(statement, ":label_values", rows->run->label_values) &&
                 bind_texts(statement, ":command", rows->run->command) &&
                 bind_texts(statement, ":tags", rows->trace->tags);
    return bound ? NULL : sonde_error_no_memory();
}

void history_rows_deinit(struct history_rows *rows)
{
    sqlite3_finalize(rows->statement);
}

static void put_cell(struct buf *out, sqlite3_stmt *row, int column, enum history_type type)
{
    bool is_absent = type == HISTORY_INT_OR_NULL && sqlite3_column_type(row, column) == SQLITE_NULL;
    if (type == HISTORY_INT_OR_NULL)
        buf_append_byte(out, is_absent);
    if (type == HISTORY_TEXT) {
        put_text(out, sqlite3_column_text(row, column));
    } else if (type == HISTORY_TEXTS) {
        const void *array = sqlite3_column_blob(row, column);
        buf_append(out, array, (size_t)sqlite3_column_bytes(row, column));
    } else if (type == HISTORY_REAL) {
        uint64_t bits;
        memcpy(&bits, &(double){ sqlite3_column_double(row, column) }, sizeof bits);
        put_number(out, bits, sizeof bits);
    } else if (!is_absent) {
        put_number(out, (uint64_t)sqlite3_column_int64(row, column), sizeof(int64_t));
    }
}

void history_rows_append(const struct history_rows *rows, uint64_t seq, struct buf *out)
{
    put_text(out, rows->run->id);
    put_number(out, history_day(rows->run), sizeof(uint16_t));
    put_text(out, rows->trace->device);
    put_number(out, rows->trace->repeat, sizeof(uint32_t));
    put_number(out, seq, sizeof seq);
    for (int i = 0; rows->table->columns[i].name; i++)
        put_cell(out, rows->statement, i, rows->table->columns[i].type);
}
