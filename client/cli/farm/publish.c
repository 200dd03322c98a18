// sonde farm publish
//
// The rows of a trace go in a fixed order, so what the server has is always their beginning, and a second attempt
// sends only the rest.
#include <inttypes.h>
#include <time.h>

#include "client/cli/farm/clickhouse.h"
#include "client/cli/farm/history.h"
#include "client/cli/trace_files.h"
#include "common/log.h"
#include "common/text.h"
#include "common/units.h"
#include "common/vec.h"

#define USUAL_BATCH (16 * MIB)
#define LARGEST_BATCH (1024 * MIB)
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

// What the server has of one trace in one table.
struct held {
    uint64_t rows, bytes;
    bool was_missing; // Its repeat had not begun.
};

struct batch {
    struct buf request;
    struct held *held; // By trace.
    uint64_t added;
};

struct publisher {
    struct clickhouse_options options;
    const char *database;
    uint64_t batch_size;
    struct clickhouse *server;
    struct sonde_run *run;
    struct batch batches[HISTORY_TABLES];
    struct buf queries; // Of all tables.
    size_t left_out;
};

static void publisher_deinit(struct publisher *self)
{
    for (size_t i = 0; i < HISTORY_TABLES; i++) {
        buf_deinit(&self->batches[i].request);
        free(self->batches[i].held);
    }
    buf_deinit(&self->queries);
    sonde_run_destroy(self->run);
    clickhouse_destroy(self->server);
}

static struct sonde_error *execute(struct publisher *self, const struct buf *sql)
{
    return clickhouse_send(self->server, sql, &(struct bytes){ 0 });
}

static struct sonde_error *is_not_clickhouse(void)
{
    return sonde_error_create(SONDE_FAILED_PRECONDITION, "the answer is not that of ClickHouse's HTTP interface");
}

// Only what is missing, so that later the rights to insert and select are enough.
static struct sonde_error *create_tables(struct publisher *self)
{
    for (const struct history_table *table = history_tables; table < history_tables + HISTORY_TABLES; table++) {
        SCOPED(buf) sql = { 0 };
        struct bytes answer;
        buf_printf(&sql,
                   "SELECT (SELECT count() FROM system.databases WHERE name = '%1$s') + count() FROM system.tables"
                   " WHERE database = '%1$s' AND name = '%2$s' FORMAT TabSeparated",
                   self->database, table->name);
        TRY(clickhouse_send(self->server, &sql, &answer));
        if (bytes_equal_string(answer, "2\n"))
            continue;
        buf_clear(&sql);
        if (bytes_equal_string(answer, "0\n")) {
            buf_printf(&sql, "CREATE DATABASE IF NOT EXISTS `%s`", self->database);
            TRY(execute(self, &sql));
            buf_clear(&sql);
        } else if (!bytes_equal_string(answer, "1\n")) {
            return is_not_clickhouse();
        }
        buf_printf(&sql, "CREATE TABLE IF NOT EXISTS `%s`.`%s` ", self->database, table->name);
        history_append_definition(table, &sql);
        TRY(execute(self, &sql));
    }
    return NULL;
}

// In hex, so that no text of the user's is ever read as SQL.
static void append_text(struct buf *sql, const char *text)
{
    buf_append_string(sql, "unhex('");
    text_append_hex(sql, bytes_of_string(text));
    buf_append_string(sql, "')");
}

// NULL for a trace that --only has left out.
static struct held *find_held(struct publisher *self, size_t table, const char *device_in_hex, uint64_t repeat)
{
    SCOPED(buf) hex = { 0 };
    const struct sonde_run_trace *trace;
    for (size_t i = 0; (trace = sonde_run_trace(self->run, i)); i++) {
        if (trace->repeat != repeat)
            continue;
        buf_clear(&hex);
        text_append_hex(&hex, bytes_of_string(trace->device));
        if (strcasecmp(buf_string(&hex), device_in_hex) == 0)
            return &self->batches[table].held[i];
    }
    return NULL;
}

// `has_doubles` tells whether a row is there twice.
static struct sonde_error *read_held(struct publisher *self, size_t table, bool *has_doubles)
{
    SCOPED(buf) sql = { 0 };
    struct bytes answer;
    buf_printf(&sql, "SELECT hex(`device`), `repeat`, count(), max(`seq`) + 1, %s FROM `%s`.`%s` WHERE `run` = ",
               table == HISTORY_TRACES ? "max(`bytes`), min(`outcome` = 'missing')" : "0, 0", self->database,
               history_tables[table].name);
    append_text(&sql, sonde_run_info(self->run)->id);
    buf_append_string(&sql, " GROUP BY `device`, `repeat` FORMAT TabSeparated");
    TRY(clickhouse_send(self->server, &sql, &answer));
    AUTO_FREE char *text = strndup(answer.size ? (const char *)answer.data : "", answer.size);
    if (!text)
        return sonde_error_no_memory();
    for (char *rest = text, *line; (line = strsep(&rest, "\n")) && *line;) {
        const char *device = strsep(&line, "\t");
        uint64_t repeat, count, rows, bytes, missing, *const numbers[] = { &repeat, &count, &rows, &bytes, &missing };
        for (size_t i = 0; i < COUNT_OF(numbers); i++) {
            AUTO(sonde_error) err = units_parse_count(strsep(&line, "\t") ?: "", 0, UINT64_MAX, numbers[i]);
            if (err)
                return is_not_clickhouse();
        }
        struct held *held = find_held(self, table, device, repeat);
        if (held)
            *held = (struct held){ rows, bytes, missing };
        *has_doubles |= count > rows;
    }
    return NULL;
}

static struct sonde_error *send_batch(struct publisher *self, size_t table)
{
    struct buf *request = &self->batches[table].request;
    TRY(request->size || request->failed ? execute(self, request) : NULL);
    buf_clear(request);
    return NULL;
}

// In the tables' order, so that no trace is called complete before it is.
static struct sonde_error *send_all(struct publisher *self)
{
    for (size_t table = 0; table < HISTORY_TABLES; table++)
        TRY(send_batch(self, table));
    return NULL;
}

static struct sonde_error *add_rows(struct publisher *self, size_t table, size_t index, uint64_t first, sqlite3 *db)
{
    struct batch *batch = &self->batches[table];
    SCOPED(history_rows)
    rows = { &history_tables[table], sonde_run_info(self->run), sonde_run_trace(self->run, index) };
    TRY(history_rows_start(&rows, db));
    int result;
    for (uint64_t seq = 0; (result = sqlite3_step(rows.statement)) == SQLITE_ROW; seq++) {
        if (seq < first)
            continue;
        if (!batch->request.size) {
            buf_printf(&batch->request, "INSERT INTO `%s`.`%s` ", self->database, rows.table->name);
            history_append_column_names(rows.table, &batch->request);
            buf_append_string(&batch->request, " FORMAT RowBinary\n");
        }
        history_rows_append(&rows, seq, &batch->request);
        batch->added++;
        if (batch->request.size >= self->batch_size)
            TRY(table == HISTORY_TRACES ? send_all(self) : send_batch(self, table));
    }
    return result == SQLITE_DONE ? NULL : sonde_error_create(SONDE_INTERNAL, "%s", sqlite3_errmsg(db));
}

static struct sonde_error *add_trace(struct publisher *self, size_t index)
{
    const struct sonde_run_trace *trace = sonde_run_trace(self->run, index);
    const struct held *known = &self->batches[HISTORY_TRACES].held[index];
    bool is_known = known->rows && (!known->was_missing || strcmp(trace->outcome, "missing") == 0);
    if (is_known && known->bytes == trace->size)
        return NULL;
    if (known->bytes || strcmp(trace->outcome, "recording") == 0) {
        log_warning("%s is left out: %s", trace->name,
                    known->bytes ? "its file has changed since it was published"
                                 : "it has not ended; wait for that, or run 'sonde farm record --resume'");
        self->left_out++;
        return NULL;
    }
    AUTO(sonde_reader) reader = NULL;
    sqlite3 *db = NULL;
    TRY(sonde_run_read_trace(self->run, index, buf_string(&self->queries), &reader));
    TRY(sonde_reader_database(reader, &db));
    if (is_known && !trace->size) // It is still unreadable.
        return NULL;
    // The row of a trace that had no file is replaced.
    for (size_t table = 0; table < HISTORY_TABLES; table++)
        TRY(add_rows(self, table, index, table == HISTORY_TRACES ? 0 : self->batches[table].held[index].rows, db));
    return NULL;
}

// Two publishers at once send the same rows. The tables' engine would drop those by itself, but only some day.
static struct sonde_error *drop_doubles(struct publisher *self, size_t table)
{
    bool has_doubles = false;
    TRY(read_held(self, table, &has_doubles));
    struct tm day;
    if (!has_doubles || !gmtime_r(&(time_t){ (time_t)history_day(sonde_run_info(self->run)) * 86400 }, &day))
        return NULL;
    SCOPED(buf) sql = { 0 };
    buf_printf(&sql, "OPTIMIZE TABLE `%s`.`%s` PARTITION %d%02d FINAL", self->database, history_tables[table].name,
               1900 + day.tm_year, 1 + day.tm_mon);
    return execute(self, &sql);
}

static struct sonde_error *publish(struct publisher *self)
{
    const struct sonde_run_info *info = sonde_run_info(self->run);
    TRY(create_tables(self));
    for (size_t table = 0; table < HISTORY_TABLES; table++) {
        buf_printf(&self->queries, "%s;", history_tables[table].query);
        if (self->queries.failed || !(self->batches[table].held = calloc(info->trace_count, sizeof(struct held))))
            return sonde_error_no_memory();
        TRY(read_held(self, table, &(bool){ false }));
    }
    struct sonde_error *err = NULL;
    for (size_t i = 0; i < info->trace_count && !err; i++)
        err = add_trace(self, i);
    TRY(sonde_error_hint(err ? err : send_all(self), "publishing again goes on from here"));
    for (size_t table = 0; table < HISTORY_TABLES; table++)
        TRY(drop_doubles(self, table));
    trace_files_name_failures(self->run);
    SCOPED(buf) added = { 0 };
    for (size_t table = 0; table < HISTORY_TABLES; table++)
        buf_printf(&added, "%s%s %s", table ? ", " : "", units_count(self->batches[table].added).text,
                   history_tables[table].name);
    log_info("run %s: added %s", info->id, buf_string(&added));
    return self->left_out ? sonde_error_create(SONDE_FAILED_PRECONDITION, "%zu of %zu traces are left out",
                                               self->left_out, info->trace_count)
                          : NULL;
}

static struct sonde_error *parse(int argc, char **argv, struct publisher *self)
{
    static const struct option options[] = {
        { "clickhouse", required_argument, NULL, 'u' },
        { "database", required_argument, NULL, 'd' },
        { "cacert", required_argument, NULL, 'c' },
        { "batch", required_argument, NULL, 'b' },
        { "allow-plain-password", no_argument, NULL, 'p' },
        TRACE_FILES_OPTIONS,
        { 0 },
    };
    for (int option; (option = cli_next_option(argc, argv, "", options)) != -1;) {
        if (option == 'b')
            TRY(units_parse_size(optarg, &self->batch_size));
        else if (option == 'p')
            self->options.allows_plain_password = true;
        else if (!trace_files_take_option(option, optarg))
            *(option == 'u' ? &self->options.url : option == 'd' ? &self->database : &self->options.ca_file) = optarg;
    }
    if (argc - optind != 1 || !self->options.url)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "name one run, and the server with --clickhouse");
    if (!*self->database || self->database[strspn(self->database, NAME_CHARACTERS)])
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "--database takes letters, digits and '_'");
    if (!self->batch_size || self->batch_size > LARGEST_BATCH)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "--batch must be from 1B to 1G");
    return clickhouse_create(&self->options, &self->server);
}

static int run(int argc, char **argv)
{
    SCOPED(publisher)
    publisher = { .options = { .user = getenv("CLICKHOUSE_USER"), getenv("CLICKHOUSE_PASSWORD") },
                  "sonde",
                  USUAL_BATCH };
    struct sonde_error *err = parse(argc, argv, &publisher);
    if (err)
        return err->code == SONDE_INVALID_ARGUMENT ? cli_usage_error(err) : cli_fail(err);
    if (!sonde_is_run(argv[optind]))
        return cli_usage("%s is not a run: the folder that 'sonde farm record' writes", argv[optind]);
    err = trace_files_open_run(argv + optind, 1, &publisher.run);
    return cli_fail(err ? err : publish(&publisher));
}

const struct command farm_publish_command = {
    .name = "farm publish",
    .summary = "Load a run into ClickHouse",
    .help =
        "usage: sonde farm publish RUN --clickhouse URL [OPTION...]\n"
        "\n"
        "Fills the tables traces, slices, stacks and counters, and creates them if need be. It sends only what the\n"
        "server lacks, so it is safe to repeat. CLICKHOUSE_USER and CLICKHOUSE_PASSWORD say who logs in.\n"
        "\n"
        "      --clickhouse URL    the HTTP interface, such as http://localhost:8123 or https://HOST:8443\n"
        "      --database NAME     (default: sonde)\n"
        "      --cacert FILE       the authority of the server's certificate (default: the system's)\n"
        "      --allow-plain-password  send it to another machine even without https\n"
        "      --batch SIZE        of one insert (default: 16M)\n"
        "      --symbols DIR       debug files, for the names in stacks; may repeat\n" ONLY_HELP,
    .run = run,
};
