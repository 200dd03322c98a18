// Shows column tables to SQLite. `CREATE VIRTUAL TABLE name USING columns` then makes the trace's table of that name.
#pragma once

#include <sqlite3.h>

#include "client/analysis/trace.h"

// Gives an SQLite result code. The trace must outlive the connection, and must not change while a statement runs.
int virtual_table_register(sqlite3 *db, struct trace *trace);

// Appends "(ts INTEGER, name TEXT, ...)". A plain table gets its primary key, and does without the hidden columns.
void virtual_table_declare(struct buf *out, const struct table_spec *spec, bool plain);
