// What is behind a sonde_reader.
#pragma once

#include "client/analysis/sql/database.h"
#include "client/lib/api.h"

struct sonde_reader {
    struct trace *trace;
    struct import_options options; // Owns the strings that the trace borrows.
    sqlite3 *db;                   // Opened on first use.
};

struct sonde_error *reader_sheet_init(struct sheet *sheet, enum sonde_format format, FILE *out);
