#include "client/analysis/sql/database.h"

#include "client/analysis/module.h"
#include "client/analysis/sql/percentile.h"
#include "client/analysis/sql/virtual_table.h"

struct sonde_error *database_error(sqlite3 *db)
{
    if (sqlite3_errcode(db) == SQLITE_NOMEM)
        return sonde_error_no_memory();
    return sonde_error_create(SONDE_INVALID_ARGUMENT, "%s", sqlite3_errmsg(db));
}

struct sonde_error *database_execute(sqlite3 *db, const char *sql)
{
    return sqlite3_exec(db, sql, NULL, NULL, NULL) == SQLITE_OK ? NULL : database_error(db);
}

struct sonde_error *database_prepare(sqlite3 *db, const char *sql, sqlite3_stmt **ret)
{
    return sqlite3_prepare_v2(db, sql, -1, ret, NULL) == SQLITE_OK ? NULL : database_error(db);
}

struct sonde_error *database_add_views(sqlite3 *db)
{
    for (const struct module *const *module = modules; *module; module++)
        if ((*module)->views)
            TRY(database_execute(db, (*module)->views));
    return NULL;
}

struct sonde_error *database_open(struct trace *trace, sqlite3 **ret)
{
    AUTO(sqlite3) db = NULL;
    if (sqlite3_open_v2(":memory:", &db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX, NULL) !=
            SQLITE_OK ||
        virtual_table_register(db, trace) != SQLITE_OK || percentile_register(db) != SQLITE_OK)
        return database_error(db);
    SCOPED(buf) sql = { 0 };
    for (const struct table *table = trace->tables; table; table = table->next)
        buf_printf(&sql, "CREATE VIRTUAL TABLE \"%s\" USING columns;", table->spec->name);
    TRY(sql.failed ? sonde_error_no_memory() : database_execute(db, buf_string(&sql)));
    TRY(database_add_views(db));
    TRY(trace->more_views ? database_execute(db, trace->more_views) : NULL);
    *ret = TAKE(db);
    return NULL;
}

static int allow_only_reading(void *context, int action, const char *first, const char *second, const char *database,
                              const char *view)
{
    if (action == SQLITE_FUNCTION)
        return sqlite3_stricmp(second, "load_extension") && sqlite3_stricmp(second, "fts3_tokenizer") ? SQLITE_OK
                                                                                                      : SQLITE_DENY;
    return action == SQLITE_SELECT || action == SQLITE_READ || action == SQLITE_RECURSIVE ? SQLITE_OK : SQLITE_DENY;
}

void database_restrict(sqlite3 *db)
{
    sqlite3_limit(db, SQLITE_LIMIT_ATTACHED, 0);
    sqlite3_set_authorizer(db, allow_only_reading, NULL);
}

static const struct unit {
    const char *suffix;
    void (*print)(struct sheet *sheet, int64_t value); // NULL for percent.
} known_units[] = {
    { "_ns", sheet_duration }, { "_at", sheet_moment }, { "_bytes", sheet_size },
    { "_n", sheet_count },     { "_percent", NULL },
};

static const struct unit *unit_of(const char *column)
{
    const char *suffix = strrchr(column, '_');
    for (size_t i = 0; suffix && i < COUNT_OF(known_units); i++)
        if (strcmp(suffix, known_units[i].suffix) == 0)
            return &known_units[i];
    return NULL;
}

static void print_bytes(sqlite3_stmt *statement, int column, bool is_text, struct sheet *sheet)
{
    struct bytes bytes = { sqlite3_column_blob(statement, column) };
    bytes.size = (size_t)sqlite3_column_bytes(statement, column);
    SCOPED(buf) hex = { 0 };
    for (size_t i = 0; !is_text && i < bytes.size; i++)
        buf_printf(&hex, "%02x", bytes.data[i]);
    sheet_text(sheet, is_text ? bytes : buf_bytes(&hex));
}

static void print_cell(sqlite3_stmt *statement, int column, const struct unit *unit, struct sheet *sheet)
{
    int type = sqlite3_column_type(statement, column);
    if (type == SQLITE_NULL)
        sheet_null(sheet);
    else if (type == SQLITE_TEXT || type == SQLITE_BLOB)
        print_bytes(statement, column, type == SQLITE_TEXT, sheet);
    else if (unit && unit->print)
        unit->print(sheet, sqlite3_column_int64(statement, column));
    else if (unit)
        sheet_percent(sheet, sqlite3_column_double(statement, column));
    else if (type == SQLITE_INTEGER)
        sheet_int(sheet, sqlite3_column_int64(statement, column));
    else
        sheet_real(sheet, sqlite3_column_double(statement, column));
}

struct heading {
    VEC(char *) names;
    VEC(const struct unit *) units;
};

static void heading_deinit(struct heading *heading)
{
    VEC_EACH(name, &heading->names)
        free(*name);
    vec_deinit(&heading->names);
    vec_deinit(&heading->units);
}

static bool read_heading(sqlite3_stmt *statement, enum sheet_format format, bool units, struct heading *heading)
{
    int count = sqlite3_column_count(statement);
    if (!vec_reserve(&heading->names, count + 1) || !vec_reserve(&heading->units, count))
        return false;
    for (int i = 0; i < count; i++) {
        const char *name = sqlite3_column_name(statement, i);
        const struct unit *unit = units && name ? unit_of(name) : NULL;
        bool bare = unit && (format == SHEET_TABLE || unit->print == sheet_count);
        char *shown = name ? strndup(name, strlen(name) - (bare ? strlen(unit->suffix) : 0)) : NULL;
        if (!shown)
            return false;
        heading->names.items[heading->names.count++] = shown;
        heading->units.items[heading->units.count++] = unit;
    }
    return vec_push(&heading->names, NULL);
}

struct sonde_error *database_print(sqlite3_stmt *statement, struct sheet *sheet, const char *name, const char *title,
                                   unsigned flags)
{
    int result = sqlite3_step(statement);
    SCOPED(heading) heading = { 0 };
    if (!read_heading(statement, sheet->format, flags & PRINT_UNITS, &heading))
        return sonde_error_no_memory();
    if (heading.units.count && (result == SQLITE_ROW || (result == SQLITE_DONE && !(flags & PRINT_IF_ANY))))
        sheet_begin(sheet, name, title, (const char *const *)heading.names.items);
    for (; result == SQLITE_ROW && !ferror(sheet->out); result = sqlite3_step(statement))
        for (size_t i = 0; i < heading.units.count; i++)
            print_cell(statement, (int)i, heading.units.items[i], sheet);
    return result == SQLITE_DONE || result == SQLITE_ROW ? NULL : database_error(sqlite3_db_handle(statement));
}
