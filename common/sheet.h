// Prints rows of typed cells as an aligned table, CSV or JSON. Text is escaped for the format, so any name is safe.
//
//     SCOPED(sheet) sheet = { .out = stdout, .format = format };
//     sheet_begin(&sheet, NULL, NULL, SHEET_COLUMNS("name", "size"));
//     sheet_string(&sheet, name);
//     sheet_size(&sheet, size); // A row ends with its last column.
//     return sheet_finish(&sheet);
#pragma once

#include <stdio.h>

#include "common/buf.h"
#include "common/error.h"
#include "common/vec.h"

enum sheet_format {
    SHEET_TABLE,
    SHEET_CSV,
    SHEET_JSON,
};

struct sheet_column {
    size_t width;
    size_t key_end; // Of its JSON key in `keys`.
    bool numeric;
};

// Gets a sheet's tables instead of a file, to print them later. A cell is already spelled for the format.
struct sheet_tap {
    void (*begin)(struct sheet_tap *tap, const char *name, const char *title, const char *const *columns);
    void (*cell)(struct sheet_tap *tap, const char *spelled, bool numeric);
};

struct sheet {
    FILE *out;
    enum sheet_format format;
    struct sheet_tap *tap; // May be NULL.

    // The rest is private, and starts as zero.
    VEC(struct sheet_column) columns;
    struct buf keys;
    struct buf pending; // Text for `out`. For SHEET_TABLE: cells, each ended by a NUL, that wait to be aligned.
    size_t column, rows, tables;
    bool open, named, failed;
};

// "table", "csv" or "json".
struct sonde_error *sheet_parse_format(const char *text, enum sheet_format *ret);

#define SHEET_COLUMNS(...) ((const char *const[]){ __VA_ARGS__, NULL })

// Starts a table and ends the one before. `columns` ends with NULL.
// In JSON a table is an array of objects. If the tables have a `name` (all or none), they are members of one object.
// `title` may be NULL, and is shown by SHEET_TABLE only. CSV has an empty line between tables.
void sheet_begin(struct sheet *sheet, const char *name, const char *title, const char *const *columns);

void sheet_null(struct sheet *sheet);
void sheet_text(struct sheet *sheet, struct bytes text);
void sheet_string(struct sheet *sheet, const char *string); // NULL is sheet_null().
void sheet_bool(struct sheet *sheet, bool value);
void sheet_int(struct sheet *sheet, int64_t value);
void sheet_real(struct sheet *sheet, double value);

// With units in a table; plain nanoseconds, bytes and numbers in CSV and JSON.
void sheet_count(struct sheet *sheet, int64_t count);
void sheet_duration(struct sheet *sheet, int64_t ns);
void sheet_moment(struct sheet *sheet, int64_t ns); // Seconds with six decimals, as --from and --to take them.
void sheet_size(struct sheet *sheet, int64_t bytes);
void sheet_percent(struct sheet *sheet, double percent);

// Only for SHEET_TABLE: a number that the caller has spelled, aligned like the others.
void sheet_number_text(struct sheet *sheet, const char *spelled);

// A cell that a tap was given.
void sheet_spelled(struct sheet *sheet, const char *spelled, bool numeric);

// Ends the last table and writes what is left. The sheet can then be used again.
MUST_USE struct sonde_error *sheet_finish(struct sheet *sheet);
void sheet_deinit(struct sheet *sheet);

// For output that is no table: writes and flushes a whole document.
MUST_USE struct sonde_error *output_write(const struct buf *document, FILE *out);
