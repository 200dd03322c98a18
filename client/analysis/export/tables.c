// The tables as they are: a plain SQLite database, or CSV.
#include <sys/stat.h>

#include "client/analysis/export/export.h"
#include "client/analysis/sql/virtual_table.h"
#include "common/file.h"

static struct sonde_error *copy_table(struct exporter *exporter, const struct table_spec *spec)
{
    SCOPED(buf) sql = { 0 };
    buf_printf(&sql, "CREATE TABLE copy.\"%s\" ", spec->name);
    virtual_table_declare(&sql, spec, true);
    TRY(database_execute(exporter->report.db, buf_string(&sql)));
    buf_clear(&sql);
    buf_printf(&sql, "INSERT INTO copy.\"%s\" ", spec->name);
    TRY(export_select(exporter, spec->name, &sql));
    AUTO(sqlite3_stmt) insert = NULL;
    TRY(report_prepare(&exporter->report, buf_string(&sql), &insert));
    return sqlite3_step(insert) == SQLITE_DONE ? NULL : database_error(exporter->report.db);
}

static struct sonde_error *write_database(struct exporter *exporter, const char *path)
{
    sqlite3 *db = exporter->report.db;
    AUTO(sqlite3_stmt) attach = NULL;
    TRY(database_prepare(db, "ATTACH ? AS copy", &attach));
    if (sqlite3_bind_text(attach, 1, path, -1, SQLITE_STATIC) != SQLITE_OK || sqlite3_step(attach) != SQLITE_DONE)
        return database_error(db);
    TRY(database_execute(db, "PRAGMA copy.journal_mode = OFF; BEGIN"));
    for (const struct table *table = exporter->report.trace->tables; table; table = table->next)
        TRY(copy_table(exporter, table->spec));
    TRY(database_execute(db, "COMMIT; DETACH copy"));
    AUTO(sqlite3) copy = NULL;
    if (sqlite3_open(path, &copy) != SQLITE_OK)
        return database_error(copy);
    TRY(database_execute(copy, "BEGIN"));
    TRY(database_add_views(copy));
    return database_execute(copy, "COMMIT");
}

// Under another name first, so that a failure leaves no half of a database.
static struct sonde_error *export_sqlite(struct exporter *exporter)
{
    struct stat status;
    if (!exporter->path || (stat(exporter->path, &status) == 0 && !S_ISREG(status.st_mode)))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "a database needs a regular file; name one with -o");
    SCOPED(buf) name = { 0 };
    buf_printf(&name, "%s%s.%d.part", *exporter->path == '/' ? "" : "./", exporter->path, (int)getpid());
    const char *partial = buf_string(&name);
    AUTO_FD fd = open(partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return sonde_error_errno("create %s", exporter->path);
    struct sonde_error *err = write_database(exporter, partial);
    if (!err && rename(partial, exporter->path) != 0)
        err = sonde_error_errno("rename");
    if (err)
        unlink(partial);
    return sonde_error_wrap(err, "write %s", exporter->path);
}

const struct export_kind sqlite_export = { "sqlite", "A plain database with every table and view", export_sqlite,
                                           .opens_path = true };

static struct sonde_error *write_csv(struct exporter *exporter, const char *name, const char *path)
{
    SCOPED(buf) sql = { 0 };
    AUTO(sqlite3_stmt) rows = NULL;
    TRY(export_select(exporter, name, &sql));
    TRY(report_prepare(&exporter->report, buf_string(&sql), &rows));
    SCOPED(sheet) sheet = { .out = path ? fopen(path, "we") : stdout, .format = SHEET_CSV };
    if (!sheet.out)
        return sonde_error_errno("create %s", path);
    struct sonde_error *err = database_print(rows, &sheet, NULL, NULL, 0);
    err = err ? err : sheet_finish(&sheet);
    if (path)
        fclose(sheet.out);
    return err;
}

static struct sonde_error *export_csv(struct exporter *exporter)
{
    const char *name = request_option(exporter->report.request, "table");
    const char *extension = exporter->path ? strrchr(exporter->path, '.') : NULL;
    if (name || !exporter->path || (extension && strcmp(extension, ".csv") == 0))
        return write_csv(exporter, name ? name : "slices", exporter->path);
    TRY(file_make_dirs(exporter->path, 0777));
    for (const struct table *table = exporter->report.trace->tables; table; table = table->next) {
        SCOPED(buf) path = { 0 };
        buf_printf(&path, "%s/%s.csv", exporter->path, table->spec->name);
        TRY(write_csv(exporter, table->spec->name, buf_string(&path)));
    }
    return NULL;
}

static const struct extra_option csv_options[] = {
    { "table", "NAME", "the one table or view to write (default: slices, unless OUT is a folder)" },
    { NULL },
};

const struct export_kind csv_export = { "csv", "One table, or all of them if OUT is a folder's name", export_csv,
                                        csv_options, .opens_path = true };
