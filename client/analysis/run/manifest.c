// SQLite's JSON functions do the parsing.
#include <math.h>

#include "client/analysis/run/run.h"
#include "client/analysis/sql/database.h"
#include "common/file.h"
#include "common/units.h"

#define LARGEST_MANIFEST (64 * MIB)
#define LARGEST_DRIFT_PPB 1e8
#define MALFORMED(...) sonde_error_create(SONDE_INVALID_ARGUMENT, __VA_ARGS__)

struct parser {
    struct sonde_run *run;
    sqlite3 *db;
    struct buf text;
};

VEC_TYPE(texts, const char *)

static void parser_deinit(struct parser *parser)
{
    sqlite3_close_v2(parser->db);
    buf_deinit(&parser->text);
}

static struct sonde_error *query(struct parser *parser, const char *sql, const char *json, sqlite3_stmt **ret)
{
    TRY(database_prepare(parser->db, sql, ret));
    return sqlite3_bind_text(*ret, 1, json, -1, SQLITE_STATIC) == SQLITE_OK ? NULL : database_error(parser->db);
}

// NULL for nothing and for "".
static const char *text_at(sqlite3_stmt *row, int column)
{
    const char *text = (const char *)sqlite3_column_text(row, column);
    return text && *text ? text : NULL;
}

static const char *keep_at(struct parser *parser, sqlite3_stmt *row, int column)
{
    return text_at(row, column) ? run_keep(parser->run, "%s", text_at(row, column)) : NULL;
}

static struct sonde_error *read_list(struct parser *parser, const char *sql, const char *json, const char *const **ret)
{
    AUTO(sqlite3_stmt) rows = NULL;
    SCOPED(texts) texts = { 0 };
    TRY(query(parser, sql, json, &rows));
    while (sqlite3_step(rows) == SQLITE_ROW)
        parser->run->failed |= !vec_push(&texts, keep_at(parser, rows, 0) ?: "");
    if (!vec_push(&texts, NULL) || !vec_push(&parser->run->owned, (void *)texts.items))
        return sonde_error_no_memory();
    *ret = TAKE(texts.items);
    return NULL;
}

static struct sonde_error *read_heading(struct parser *parser)
{
    static const char sql[] = "SELECT ?1 ->> 'version', json_type(?1, '$.traces') = 'array', ?1 ->> 'id',"
                              " unixepoch(?1 ->> 'started')";
    const char *json = buf_string(&parser->text);
    struct sonde_run_info *info = &parser->run->info;
    AUTO(sqlite3_stmt) row = NULL;
    TRY(query(parser, sql, json, &row));
    if (strlen(json) != parser->text.size || sqlite3_step(row) != SQLITE_ROW)
        return MALFORMED("it is not JSON");
    if (sqlite3_column_int64(row, 0) > 1)
        return MALFORMED("it has version %s; read it with a newer sonde", text_at(row, 0));
    if (sqlite3_column_int64(row, 0) != 1 || !sqlite3_column_int(row, 1) || !text_at(row, 2) || !text_at(row, 3))
        return MALFORMED("it needs a version, an id, a time 'started' and a list 'traces'");
    info->id = keep_at(parser, row, 2);
    info->started = sqlite3_column_int64(row, 3);
    TRY(read_list(parser, "SELECT key FROM json_each(?1, '$.labels') WHERE key NOTNULL", json, &info->label_names));
    TRY(read_list(parser, "SELECT value FROM json_each(?1, '$.labels') WHERE key NOTNULL", json, &info->label_values));
    return read_list(parser, "SELECT value FROM json_each(?1, '$.command') WHERE key NOTNULL", json, &info->command);
}

enum {
    DEVICE,
    REPEAT,
    OUTCOME,
    ERROR,
    FILE_NAME,
    ENTRY,
    DEVICE_NS,
    HOST_NS,
    DRIFT_PPB,
    UNCERTAINTY_NS,
};

static struct sonde_error *read_clock(sqlite3_stmt *row, struct run_clock *clock)
{
    *clock = (struct run_clock){ .uncertainty = NO_VALUE };
    if (!text_at(row, DEVICE_NS) && !text_at(row, HOST_NS))
        return NULL;
    uint64_t device_ns = 0, host_ns = 0;
    TRY(units_parse_count(text_at(row, DEVICE_NS) ?: "", 0, TIME_LIMIT, &device_ns));
    TRY(units_parse_count(text_at(row, HOST_NS) ?: "", 0, TIME_LIMIT, &host_ns));
    double drift = sqlite3_column_double(row, DRIFT_PPB);
    *clock = (struct run_clock){ (int64_t)device_ns, (int64_t)host_ns, drift / 1e9,
                                 MAX(sqlite3_column_int64(row, UNCERTAINTY_NS), 0) };
    return fabs(drift) <= LARGEST_DRIFT_PPB ? NULL : MALFORMED("no clock drifts by %g ppb", drift);
}

static struct sonde_error *read_member(struct parser *parser, sqlite3_stmt *row, struct run_member *member)
{
    const char *file = text_at(row, FILE_NAME);
    int64_t repeat = sqlite3_column_int64(row, REPEAT);
    if (!text_at(row, DEVICE) || !text_at(row, OUTCOME) || repeat < 1 || repeat > INT32_MAX)
        return MALFORMED("it needs a device, an outcome and a repeat from 1");
    if (file && (strchr(file, '/') || strcmp(file, "..") == 0))
        return MALFORMED("the file '%s' is not directly in the run's folder", file);
    member->facts = (struct sonde_run_trace){
        .device = keep_at(parser, row, DEVICE),
        .repeat = (uint32_t)repeat,
        .outcome = keep_at(parser, row, OUTCOME),
        .error = keep_at(parser, row, ERROR),
        .path = file ? run_keep(parser->run, "%s/%s", parser->run->path, file) : NULL,
    };
    TRY(sonde_error_wrap(read_clock(row, &member->clock), "clock"));
    return read_list(parser, "SELECT value FROM json_each(?1, '$.tags') WHERE key NOTNULL", text_at(row, ENTRY),
                     &member->facts.tags);
}

static const char listed_sql[] =
    "SELECT e ->> 'device', coalesce(e ->> 'repeat', 1), e ->> 'outcome', e ->> 'error', e ->> 'file', e,"
    " e ->> '$.clock.device_ns', e ->> '$.clock.host_ns', e ->> '$.clock.drift_ppb', e ->> '$.clock.uncertainty_ns'"
    " FROM (SELECT iif(type = 'object', value, '{}') AS e FROM json_each(?1, '$.traces'))";

// A run that was cut short has no entries for the later repeats. A device's first such repeat stands for them all, so
// that a large number in a small manifest costs nothing.
static const char missing_sql[] =
    "WITH entry AS (SELECT value ->> 'device' AS device, coalesce(value ->> 'repeat', 1) AS done, value AS e"
    "  FROM json_each(?1, '$.traces')"
    "  UNION ALL SELECT value, 0, '{}' FROM json_each(?1, '$.devices') WHERE type = 'text')"
    " SELECT device, max(done) + 1, 'missing', 'the run ended before this repeat began', NULL, e, NULL, NULL"
    " FROM entry GROUP BY device HAVING max(done) < (SELECT ?1 ->> 'repeats')";

static struct sonde_error *read_members(struct parser *parser, const char *sql)
{
    AUTO(sqlite3_stmt) rows = NULL;
    TRY(query(parser, sql, buf_string(&parser->text), &rows));
    int result;
    while ((result = sqlite3_step(rows)) == SQLITE_ROW) {
        struct run_member *member = vec_add(&parser->run->members);
        if (!member)
            return sonde_error_no_memory();
        TRY(sonde_error_wrap(read_member(parser, rows, member), "trace %zu", parser->run->members.count));
    }
    if (result != SQLITE_DONE)
        return database_error(parser->db);
    return parser->run->members.count ? NULL : MALFORMED("it lists no trace");
}

struct sonde_error *run_read_manifest(struct sonde_run *run)
{
    SCOPED(parser) parser = { run };
    const char *path = run_keep(run, "%s/" RUN_MANIFEST, run->path);
    TRY(file_read(AT_FDCWD, path, LARGEST_MANIFEST, &parser.text));
    if (sqlite3_open(":memory:", &parser.db) != SQLITE_OK)
        return database_error(parser.db);
    struct sonde_error *err = read_heading(&parser);
    err = err ? err : read_members(&parser, listed_sql);
    return sonde_error_wrap(err ? err : read_members(&parser, missing_sql), "%s", path);
}
