#include "client/viewer/feed.h"

#include <endian.h>
#include <inttypes.h>
#include <math.h>

#include "client/viewer/json.h"
#include "common/escape.h"
#include "common/random.h"

_Static_assert(__BYTE_ORDER == __LITTLE_ENDIAN, "columns are sent as they are in memory");

enum {
    MOST_COLUMNS = 9,
    MOST_CHANGES = 1 << 20,
    MOST_LIVE_ROWS = 3000000
};

// The page shows no more than this. A table that a trace lacks is left out.
static const struct shown_table {
    const char *name;
    const char *columns[MOST_COLUMNS];
    const char *thread, *process; // The columns by which --thread and --process choose rows.
} shown_tables[] = {
    { "process", { "pid", "name" } },
    { "thread", { "tid", "name", "ipid" } },
    { "measure_filter", { "name" } },
    { "cpu_measure_filter", { "id", "cpu" } },
    { "process_measure_filter", { "id", "ipid" }, .process = "ipid" },
    { "thread_measure_filter", { "id", "itid" }, "itid" },
    { "stack_module", { "name" } },
    { "stack_function", { "name", "module_id" } },
    { "stack_frame", { "function_id", "file", "line" } },
    { "stack_node", { "parent_id", "frame_id" } },
    { "perf_event", { "event_type_id", "name", "unit", "off_cpu" } },
    { "args", { "argset", "key", "datatype", "value" } },
    { "callstack",
      { "ts", "dur", "self_dur", "callid", "child_callid", "name", "cat", "depth", "argsetid" },
      "callid" },
    { "sched_slice", { "ts", "dur", "cpu", "itid", "end_state", "priority" }, "itid" },
    { "thread_state", { "ts", "dur", "cpu", "itid", "state", "waker_itid" }, "itid" },
    { "irq", { "ts", "dur", "callid", "name", "cat", "depth" } },
    { "frame_slice", { "ts", "dur", "itid", "type", "flag", "vsync", "series", "frame_no", "budget" }, "itid" },
    { "binder_transaction", { "ts", "client_itid", "client_slice_id", "server_itid", "server_slice_id" } },
    { "perf_sample", { "timestamp_trace", "itid", "callchain_id", "event_type_id", "event_count" }, "itid" },
    { "measure", { "ts", "value", "filter_id" } },
    { "process_measure", { "ts", "value", "filter_id" } },
    { "thread_measure", { "ts", "value", "filter_id" } },
    { "sys_mem_measure", { "ts", "value", "filter_id" } },
    { "cpu_usage", { "ts", "dur", "total_load" } },
    { "diskio", { "ts", "dur", "rd_speed", "wr_speed" } },
    { "network", { "ts", "dur", "rx_speed", "tx_speed" } },
    { "power_event", { "ts", "text" } },
    { "journal", { "ts", "source", "text" } },
    { "command_output", { "ts", "text" } },
    { "log", { "ts", "context", "tag", "level", "pid" } },
    { "hisys_all_event", { "ts", "domain", "event_name", "pid", "process", "info" } },
    { "violation", { "ts", "dur", "itid", "rule", "name", "measured" } },
    { "data_loss", { "ts", "dur", "source", "cpu", "events", "reason" } },
};

enum {
    TABLE_COUNT = COUNT_OF(shown_tables)
};

struct change {
    uint32_t table;
    row_id row;
};

struct feed {
    struct trace *trace;
    sqlite3 *db;
    uint64_t id;
    int64_t origin;    // What the page's times count from: the trace's first start, and 0 until it has one.
    int64_t kept_from; // NO_VALUE until something is dropped.
    bool has_origin;
    // Rows that were set again after some reader had them. The oldest are forgotten, and their readers start over.
    VEC(struct change) changes;
    uint64_t forgotten_changes;
};

// A reader's place. As text it is these numbers with commas.
struct cursor {
    uint64_t feed, changes, strings;
    uint64_t rows[TABLE_COUNT];
};

VEC_TYPE(row_vec, row_id)

struct sonde_error *feed_create(struct trace *trace, sqlite3 *db, struct feed **ret)
{
    if (!(*ret = malloc(sizeof **ret)))
        return sonde_error_no_memory();
    **ret = (struct feed){ trace, db, random_token(), .kept_from = NO_VALUE };
    return NULL;
}

void feed_destroy(struct feed *feed)
{
    if (feed)
        vec_deinit(&feed->changes);
    free(feed);
}

static bool gather_changes(struct feed *feed)
{
    if (feed->changes.count > MOST_CHANGES) {
        size_t old = feed->changes.count - MOST_CHANGES / 2;
        memmove(feed->changes.items, feed->changes.items + old, MOST_CHANGES / 2 * sizeof *feed->changes.items);
        feed->changes.count -= old;
        feed->forgotten_changes += old;
    }
    for (uint32_t i = 0; i < TABLE_COUNT; i++) {
        struct table *table = trace_table(feed->trace, shown_tables[i].name);
        if (!table)
            continue;
        if (!vec_reserve(&feed->changes, table->updates.count))
            return false;
        VEC_EACH(cell, &table->updates)
            feed->changes.items[feed->changes.count++] = (struct change){ i, cell->row };
        table_mark_seen(table);
    }
    return true;
}

// False if the reader has to start over.
static bool parse_cursor(const struct feed *feed, const char *text, struct cursor *cursor)
{
    uint64_t numbers[sizeof *cursor / sizeof(uint64_t)] = { 0 };
    for (size_t i = 0; text && *text && i < COUNT_OF(numbers); i++) {
        char *end;
        numbers[i] = strtoull(text, &end, 10);
        text = *end == ',' ? end + 1 : NULL;
    }
    memcpy(cursor, numbers, sizeof *cursor);
    uint64_t newest = feed->forgotten_changes + feed->changes.count;
    if (cursor->feed == feed->id && cursor->changes >= feed->forgotten_changes && cursor->changes <= newest)
        return true;
    *cursor = (struct cursor){ .changes = newest };
    return false;
}

static int compare_rows(const void *a, const void *b)
{
    return (*(const row_id *)a > *(const row_id *)b) - (*(const row_id *)a < *(const row_id *)b);
}

static bool choose_rows(const struct feed *feed, uint32_t index, const struct table *table, const struct cursor *cursor,
                        const struct selection *selection, struct row_vec *rows)
{
    row_id known = (row_id)MIN(cursor->rows[index], table->count);
    for (size_t i = (size_t)(cursor->changes - feed->forgotten_changes); i < feed->changes.count; i++) {
        struct change change = feed->changes.items[i];
        if (change.table == index && change.row < known && table_has(table, change.row) && !vec_push(rows, change.row))
            return false;
    }
    vec_sort(rows, compare_rows);

    const struct shown_table *shown = &shown_tables[index];
    struct timed_table timed = timed_table_of(table);
    int thread = shown->thread ? table_column_named(table, shown->thread) : -1;
    int process = shown->process ? table_column_named(table, shown->process) : -1;
    int starter = table_column_named(table, "child_callid"); // An async slice belongs to the thread that began it.
    for (row_id row = table_next(table, known); row < table->count; row = table_next(table, row + 1)) {
        int owner =
            selection && starter >= 0 && table_get(table, row, (unsigned)starter) != NO_VALUE ? starter : thread;
        bool chosen =
            !selection || (selection_has_row(selection, timed, row) &&
                           (owner < 0 || selection_has_thread(selection, table_get(table, row, (unsigned)owner))) &&
                           (process < 0 || selection_has_process(selection, table_get(table, row, (unsigned)process))));
        if (chosen && !vec_push(rows, row))
            return false;
    }
    return true;
}

static double number_at(const struct feed *feed, const struct table *table, row_id row, unsigned column, bool is_time)
{
    enum column_type type = table->spec->columns[column].type;
    if (type == COLUMN_REAL || type == COLUMN_NUMBER) {
        struct value value = table_value(table, row, column);
        return value.type == VALUE_REAL ? value.real : value.type == VALUE_INT ? (double)value.integer : NAN;
    }
    int64_t cell = table_get(table, row, column);
    if (type == COLUMN_TEXT)
        return cell == NO_VALUE ? 0 : (double)cell;
    return cell == NO_VALUE ? NAN : (double)(is_time ? (int64_t)((uint64_t)cell - (uint64_t)feed->origin) : cell);
}

// As 32-bit integers if all of it fits, and otherwise as doubles, in which NULL is NaN. A text is its string's id.
static void put_column(const struct feed *feed, const struct table *table, unsigned column, const struct row_vec *rows,
                       struct buf *json, struct buf *data)
{
    double *wide = (double *)buf_reserve(data, rows->count * sizeof *wide);
    if (!wide)
        return;
    // The journal's times are no COLUMN_START, because its notes outlast every window.
    bool is_time = table->spec->columns[column].type == COLUMN_START || (int)column == table_column_named(table, "ts");
    bool narrow = true, empty = true;
    for (size_t i = 0; i < rows->count; i++) {
        double value = wide[i] = number_at(feed, table, rows->items[i], column, is_time);
        narrow &= isnan(value) || (value > INT32_MIN && value <= INT32_MAX && value == (int32_t)value);
        empty &= isnan(value);
    }
    for (size_t i = 0; narrow && i < rows->count; i++) {
        int32_t value = isnan(wide[i]) ? INT32_MIN : (int32_t)wide[i];
        memcpy((uint8_t *)wide + i * sizeof value, &value, sizeof value);
    }
    if (empty)
        return;
    buf_printf(json, ",\"%s\":[%zu,%d]", table->spec->columns[column].name, data->size, narrow ? 4 : 8);
    data->size += narrow ? roundup(rows->count * sizeof(int32_t), 8) : rows->count * sizeof *wide;
}

static void put_table(const struct feed *feed, const struct shown_table *shown, const struct table *table,
                      string_id device, const struct row_vec *rows, struct buf *json, struct buf *data)
{
    buf_printf(json, "{\"name\":\"%s\",\"device\":%" PRIu32 ",\"count\":%zu,\"columns\":{\"row\":[%zu,4]", shown->name,
               device, rows->count, data->size);
    buf_append(data, rows->items, rows->count * sizeof *rows->items);
    buf_append(data, &(row_id){ 0 }, rows->count % 2 * sizeof(row_id));
    for (size_t i = 0; i < MOST_COLUMNS && shown->columns[i]; i++) {
        int column = table_column_named(table, shown->columns[i]);
        if (column >= 0)
            put_column(feed, table, (unsigned)column, rows, json, data);
    }
    buf_append_string(json, "}},");
}

// In a run, a table comes once for each device.
static void put_by_device(const struct feed *feed, const struct shown_table *shown, const struct table *table,
                          const struct row_vec *rows, struct buf *json, struct buf *data)
{
    int column = feed->trace->survey ? table_column_named(table, "device") : -1;
    for (size_t first = 0, end = column < 0 ? rows->count : 0; first < rows->count; first = end) {
        string_id device = column < 0 ? 0 : table_get_text(table, rows->items[first], (unsigned)column);
        while (end < rows->count && table_get_text(table, rows->items[end], (unsigned)column) == device)
            end++;
        put_table(feed, shown, table, device, &(struct row_vec){ rows->items + first, end - first }, json, data);
    }
}

static struct sonde_error *put_tables(const struct feed *feed, const struct feed_request *request,
                                      struct cursor *cursor, struct buf *json, struct buf *data)
{
    buf_append_string(json, "\"tables\":[");
    for (uint32_t i = 0; i < TABLE_COUNT; i++) {
        const struct table *table = trace_table(feed->trace, shown_tables[i].name);
        SCOPED(row_vec) rows = { 0 };
        if (table && !choose_rows(feed, i, table, cursor, request->selection, &rows))
            return sonde_error_no_memory();
        if (rows.count)
            put_by_device(feed, &shown_tables[i], table, &rows, json, data);
        cursor->rows[i] = table ? table->count : 0;
    }
    json_close(json, ']');
    const struct strings *strings = &feed->trace->strings;
    buf_append_string(json, ",\"strings\":[");
    for (; cursor->strings < strings->all.count; cursor->strings++) {
        json_append_text(json, strings_bytes(strings, (string_id)cursor->strings));
        buf_append_byte(json, ',');
    }
    json_close(json, ']');
    return NULL;
}

static void put_span(const struct feed *feed, const struct selection *selection, struct buf *json)
{
    const struct trace *trace = feed->trace;
    int64_t origin = feed->origin;
    int64_t start = trace->start == NO_VALUE ? 0 : trace->start, end = trace->start == NO_VALUE ? 0 : trace->end;
    int64_t from = selection ? selection->from : MAX(start, feed->kept_from);
    buf_printf(json, "\"origin\":\"%" PRId64 "\",\"start\":%" PRId64 ",\"from\":%" PRId64 ",\"to\":%" PRId64 ",",
               origin, start - origin, from - origin, (selection ? MIN(selection->to, end) : end) - origin);
}

#define RULE_COLUMNS                                                                                                   \
    "line AS Line, verdict AS Verdict, measured AS Measured, violations AS Violations, name AS Rule, reason AS Reason"

static struct sonde_error *put_facts(const struct feed *feed, struct buf *json)
{
    // The third is for a run.
    static const char *const facts[][3] = {
        { "health", "SELECT severity, kind, detail FROM health" },
        { "sources", "SELECT name, records, bytes, delivered, lost, state FROM source ORDER BY name",
          "SELECT name, records, bytes, delivered, lost, state, device FROM source ORDER BY NOT lost, id" },
        { "rules", "SELECT " RULE_COLUMNS " FROM rule",
          "SELECT device AS Device, " RULE_COLUMNS " FROM rule ORDER BY verdict = 'pass'" },
        { "meta", "SELECT name, value FROM meta",
          "SELECT name, value FROM run_label UNION ALL SELECT device, group_concat(outcome, ', ') FROM run_trace"
          " GROUP BY device" },
        { "devices", "SELECT 1 WHERE 0",
          "SELECT device, coalesce(max(nullif(outcome, 'ok')), iif(device IN (SELECT device FROM run_outlier),"
          " 'outlier', NULL)), max(t.end_ts) - (SELECT start_ts FROM trace_range) FROM run_trace t GROUP BY device" },
    };
    for (size_t i = 0; i < COUNT_OF(facts); i++) {
        buf_printf(json, "\"%s\":", facts[i][0]);
        TRY(json_put_query(json, feed->db, feed->trace->survey && facts[i][2] ? facts[i][2] : facts[i][1]));
        buf_append_byte(json, ',');
    }
    return NULL;
}

struct sonde_error *feed_update(struct feed *feed, const struct feed_request *request, struct buf *out)
{
    if (!feed->has_origin && feed->trace->start != NO_VALUE) {
        feed->has_origin = true;
        feed->origin = feed->trace->start;
        feed->id = random_token(); // A note can come before the first event, so its readers start over.
    }
    if (!gather_changes(feed))
        return sonde_error_no_memory();
    struct cursor cursor;
    bool continues = parse_cursor(feed, request->cursor, &cursor);
    SCOPED(buf) json = { 0 };
    SCOPED(buf) data = { 0 };
    buf_printf(&json, "{%s\"reset\":%s,", request->more_json, continues ? "false" : "true");
    put_span(feed, request->selection, &json);
    TRY(put_facts(feed, &json));
    TRY(put_tables(feed, request, &cursor, &json, &data));
    buf_printf(&json, ",\"cursor\":\"%" PRIu64 ",%" PRIu64 ",%" PRIu64, feed->id,
               feed->forgotten_changes + feed->changes.count, cursor.strings);
    for (size_t i = 0; i < TABLE_COUNT; i++)
        buf_printf(&json, ",%" PRIu64, cursor.rows[i]);
    buf_append_string(&json, "\"}");
    while (!json.failed && (sizeof(uint32_t) + json.size) % 8)
        buf_append_byte(&json, ' ');

    buf_append(out, &(uint32_t){ (uint32_t)json.size }, sizeof(uint32_t));
    buf_append(out, json.data, json.size);
    buf_append(out, data.data, data.size);
    return json.failed || data.failed || out->failed ? sonde_error_no_memory() : NULL;
}

// Older chunks that an unfinished row holds do not count, since no shorter window would free them.
static size_t timed_rows_since(const struct trace *trace, int64_t from)
{
    size_t rows = 0;
    for (const struct table *table = trace->tables; table; table = table->next) {
        int start = table_column_of_type(table, COLUMN_START);
        for (row_id i = 0; start >= 0 && i < table->count / CHUNK_ROWS; i++)
            if (table->chunks.items[i] && table_get(table, (i + 1) * CHUNK_ROWS - 1, (unsigned)start) >= from)
                rows += CHUNK_ROWS;
    }
    return rows;
}

void feed_trim(struct feed *feed, uint64_t window)
{
    struct trace *trace = feed->trace;
    if (trace->start == NO_VALUE)
        return;
    int64_t from = MAX(MAX(feed->kept_from, trace->start), trace->end - (int64_t)window);
    if (timed_rows_since(trace, from) > MOST_LIVE_ROWS)
        from += (trace->end - from) / 4;
    if (from > trace->start) {
        feed->kept_from = from;
        trace_drop_before(trace, from);
    }
    // Nobody may be reading, and the tables would keep their changes for ever.
    trace->failed |= !gather_changes(feed);
}
