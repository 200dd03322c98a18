// The tables that `sonde farm publish` fills, and their rows in ClickHouse's RowBinary format, which needs no escapes.
#pragma once

#include <sonde/run.h>
#include <sqlite3.h>

#include "common/buf.h"
#include "common/error.h"

enum history_type {
    HISTORY_TEXT,
    HISTORY_INT,
    HISTORY_INT_OR_NULL,
    HISTORY_REAL,
    HISTORY_TEXTS,
};

// Every table begins with the columns run, day, device, repeat and seq. `seq` numbers the rows of one trace.
struct history_table {
    const char *name;
    const char *query; // On one trace of a run. It gives the other columns, and its rows always in the same order.
    struct history_column {
        const char *name;
        enum history_type type;
    } columns[14];
};

// A row of the last one says that a trace is complete in the others.
enum {
    HISTORY_TRACES = 3,
    HISTORY_TABLES
};

extern const struct history_table history_tables[HISTORY_TABLES];

// The part of the statement behind the table's name.
void history_append_definition(const struct history_table *table, struct buf *sql);
void history_append_column_names(const struct history_table *table, struct buf *sql);

// In days since 1970, as far as ClickHouse's Date reaches.
uint16_t history_day(const struct sonde_run_info *run);

struct history_rows {
    const struct history_table *table;
    const struct sonde_run_info *run;
    const struct sonde_run_trace *trace;
    sqlite3_stmt *statement;
};

// Set the other fields first.
struct sonde_error *history_rows_start(struct history_rows *rows, sqlite3 *db);
void history_rows_deinit(struct history_rows *rows);

// The statement's present row.
void history_rows_append(const struct history_rows *rows, uint64_t seq, struct buf *out);
