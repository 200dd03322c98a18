// The statements that a user typed.
#include "client/analysis/sql/database.h"

static const char *after_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

// Adds the table or column whose name is nearest to the one that SQLite did not find.
static struct sonde_error *suggest(struct sonde_error *err, const struct trace *trace, const char *statement)
{
    const char *table_name = after_prefix(err->message, "no such table: ");
    const char *column_name = after_prefix(err->message, "no such column: ");
    if (!table_name && !column_name)
        return err;
    struct nearest nearest = { .wanted = table_name ? table_name : column_name };
    if (strchr(nearest.wanted, '.'))
        nearest.wanted = strrchr(nearest.wanted, '.') + 1;
    for (const struct table *table = trace->tables; table; table = table->next) {
        if (table_name)
            nearest_offer(&nearest, table->spec->name);
        else if (strcasestr(statement, table->spec->name))
            for (unsigned i = 0; i < table->spec->column_count; i++)
                nearest_offer(&nearest, table->spec->columns[i].name);
    }
    if (nearest_is_close(&nearest) && nearest.distance)
        return sonde_error_hint(err, "did you mean %s?", nearest.best);
    return sonde_error_hint(err, "'sonde sql FILE .%s' lists them", table_name ? "tables" : "schema");
}

static struct sonde_error *locate(struct sonde_error *err, const char *script, const char *at)
{
    size_t line = 1;
    for (const char *c = script; c < at; c++)
        line += *c == '\n';
    const char *newline = strchr(script, '\n');
    return newline && newline[1] ? sonde_error_wrap(err, "line %zu", line) : err;
}

struct sonde_error *database_run_script(sqlite3 *db, const struct trace *trace, const char *script, struct sheet *sheet)
{
    for (const char *next = script; *(next += strspn(next, " \t\r\n"));) {
        const char *start = next;
        AUTO(sqlite3_stmt) statement = NULL;
        if (sqlite3_prepare_v2(db, start, -1, &statement, &next) != SQLITE_OK)
            return locate(suggest(database_error(db), trace, start), script, start + MAX(sqlite3_error_offset(db), 0));
        if (!statement)
            continue;
        AUTO(sonde_error) err = database_print(statement, sheet, NULL, NULL, 0);
        // Each result is a JSON document of its own; other formats set the next one off with an empty line.
        if (sheet->format == SHEET_JSON)
            TRY(sheet_finish(sheet));
        if (err)
            return locate(TAKE(err), script, start);
    }
    return NULL;
}

struct sonde_error *database_prepare_one(sqlite3 *db, const struct trace *trace, const char *sql, sqlite3_stmt **ret)
{
    AUTO(sqlite3_stmt) second = NULL;
    const char *rest;
    if (sqlite3_prepare_v2(db, sql, -1, ret, &rest) != SQLITE_OK ||
        sqlite3_prepare_v2(db, rest, -1, &second, NULL) != SQLITE_OK)
        return suggest(database_error(db), trace, sql);
    return *ret && !second ? NULL : sonde_error_create(SONDE_INVALID_ARGUMENT, "give one query");
}
