// SQL over a trace's tables.
#pragma once

#include <sqlite3.h>

#include "client/analysis/trace.h"
#include "common/sheet.h"

// These let AUTO(sqlite3) and AUTO(sqlite3_stmt) work.
static inline void sqlite3_cleanup(sqlite3 **db)
{
    sqlite3_close_v2(*db);
}

static inline void sqlite3_stmt_cleanup(sqlite3_stmt **statement)
{
    sqlite3_finalize(*statement);
}

// A connection with every table and view. Close it before the trace. A live trace may change between statements.
struct sonde_error *database_open(struct trace *trace, sqlite3 **ret);

// From now on statements can only read the trace: no writes, pragmas or files. For queries that others send.
void database_restrict(sqlite3 *db);

// Adds the views to any connection that has the tables.
struct sonde_error *database_add_views(sqlite3 *db);

// The connection's last error.
struct sonde_error *database_error(sqlite3 *db);

struct sonde_error *database_execute(sqlite3 *db, const char *sql);
struct sonde_error *database_prepare(sqlite3 *db, const char *sql, sqlite3_stmt **ret);

enum {
    // A column's name picks how it is shown: NAME_ns is a duration, NAME_at a moment, NAME_bytes a size, NAME_percent a
    // share, and NAME_n a count. People see NAME; CSV and JSON keep the unit, except _n.
    PRINT_UNITS = 1,
    PRINT_IF_ANY = 2, // No rows, no heading.
};

// Steps through a statement and prints its rows as one table; `name` and `title` are as for sheet_begin().
struct sonde_error *database_print(sqlite3_stmt *statement, struct sheet *sheet, const char *name, const char *title,
                                   unsigned flags);

// Runs the user's statements, each of which prints its own result. An error says where it is, and what may be meant.
struct sonde_error *database_run_script(sqlite3 *db, const struct trace *trace, const char *script,
                                        struct sheet *sheet);

// For a user's text that must be a single statement. `ret` needs finalizing also after an error.
struct sonde_error *database_prepare_one(sqlite3 *db, const struct trace *trace, const char *sql, sqlite3_stmt **ret);
