#include "client/viewer/json.h"

#include <inttypes.h>

#include "common/escape.h"

enum {
    MOST_ROWS = 2000,
    LONGEST_CELL = 4096
};

void json_close(struct buf *json, char bracket)
{
    if (json->size && json->data[json->size - 1] == ',')
        json->size--;
    buf_append_byte(json, (uint8_t)bracket);
}

void json_put_string(struct buf *json, const char *string)
{
    json_append_text(json, bytes_of_string(string ? string : ""));
}

static void put_row(struct buf *json, sqlite3_stmt *statement)
{
    buf_append_byte(json, '[');
    for (int i = 0; i < sqlite3_column_count(statement); i++) {
        const uint8_t *text = sqlite3_column_text(statement, i);
        if (text)
            json_append_text(json,
                             (struct bytes){ text, (size_t)MIN(sqlite3_column_bytes(statement, i), LONGEST_CELL) });
        buf_append_string(json, text ? "," : "null,");
    }
    json_close(json, ']');
}

struct sonde_error *json_put_query(struct buf *json, sqlite3 *db, const char *sql)
{
    AUTO(sqlite3_stmt) statement = NULL;
    AUTO(sqlite3_stmt) second = NULL;
    const char *rest;
    if (sqlite3_prepare_v2(db, sql, -1, &statement, &rest) != SQLITE_OK ||
        sqlite3_prepare_v2(db, rest, -1, &second, NULL) != SQLITE_OK)
        return database_error(db);
    if (!statement || second)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "give one query");
    buf_append_string(json, "{\"columns\":[");
    for (int i = 0; i < sqlite3_column_count(statement); i++) {
        json_put_string(json, sqlite3_column_name(statement, i));
        buf_append_byte(json, ',');
    }
    json_close(json, ']');
    buf_append_string(json, ",\"rows\":[");
    int result, rows = 0;
    for (; (result = sqlite3_step(statement)) == SQLITE_ROW && rows < MOST_ROWS && json->size < 16 * MIB; rows++) {
        put_row(json, statement);
        buf_append_byte(json, ',');
    }
    json_close(json, ']');
    buf_printf(json, ",\"more\":%s}", result == SQLITE_ROW ? "true" : "false");
    return result == SQLITE_ROW || result == SQLITE_DONE ? NULL : database_error(db);
}

void json_put_metrics(struct buf *json, const struct trace *trace)
{
    buf_append_byte(json, '[');
    const struct metric *metric;
    for (size_t i = 0; (metric = profile_metric_at(i)); i++)
        buf_printf(json, "{\"name\":\"%s\",\"what\":\"%s\",\"flag\":\"%s\",\"unit\":\"%s\",\"recorded\":%s},",
                   metric->name, metric->what, metric->flag, metric_unit_name(metric->unit),
                   metric->is_recorded(trace) ? "true" : "false");
    json_close(json, ']');
}

struct sonde_error *json_put_profile(struct buf *json, struct trace *trace, const struct selection *selection,
                                     const char *metric)
{
    struct given_option option = { "metric", metric };
    struct request request = { .extras = { &option, 1, 1 } };
    SCOPED(profile) profile = { 0 };
    TRY(profile_init(&profile, trace, selection, &request, NULL));
    buf_append_byte(json, '[');
    VEC_EACH(entry, &profile.entries)
        buf_printf(json, "%" PRIu32 ",%" PRId64 ",", entry->stack, entry->weight);
    json_close(json, ']');
    return NULL;
}
