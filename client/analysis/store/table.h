// A table as columns, in chunks of rows. Rows are only appended and keep their numbers; a cell may be set again.
//
// Every cell is an int64_t: a number, a string_id, or a double's bits. A column's chunk takes no memory while all its
// cells are NULL, and four bytes a cell while they fit. Running out of memory is sticky, in `failed`.
#pragma once

#include "client/analysis/store/strings.h"

#define NO_VALUE INT64_MIN // NULL in SQL.

typedef uint32_t row_id;
#define NO_ROW UINT32_MAX

enum {
    CHUNK_ROWS = 4096
};

enum column_type {
    COLUMN_INT,
    COLUMN_TEXT,
    COLUMN_REAL,     // Set with real_cell().
    COLUMN_ROW,      // The row's number. Not stored.
    COLUMN_START,    // The row's time, for time ranges and for dropping old rows. One at most.
    COLUMN_DURATION, // From that time on; NULL while the row is open.
    COLUMN_NUMBER,   // An integer or, where that is NULL, the real in the COLUMN_HIDDEN_REAL that follows.
    COLUMN_HIDDEN_REAL,
};

struct table;
struct trace;

struct column_spec {
    const char *name;
    enum column_type type;
    int64_t (*compute)(const struct table *table, row_id row); // For a column that is not stored.
};

struct table_spec {
    const char *name;
    const struct column_spec *columns;
    unsigned column_count;
};

// DEFINE_TABLE(log_spec, "log", { "ts", COLUMN_START }, { "tid" }, { "text", COLUMN_TEXT });
#define DEFINE_TABLE(variable, name, ...)                                                                              \
    static const struct column_spec variable##_columns[] = { __VA_ARGS__ };                                            \
    static const struct table_spec variable = { name, variable##_columns, COUNT_OF(variable##_columns) }

// One column of one chunk. Cells have their top bit flipped, so that zeroed memory is NULL.
struct cells {
    uint32_t *narrow;
    uint64_t *wide;
};

struct cell_address {
    row_id row;
    unsigned column;
};

struct table {
    const struct table_spec *spec;
    struct trace *trace;
    struct table *next;
    VEC(struct cells *) chunks; // NULL where a chunk was dropped.
    row_id count;               // Dropped rows included.
    bool failed;

    // A live reader sends the rows from `seen` on and the cells in `updates`, then calls table_mark_seen().
    row_id seen;
    VEC(struct cell_address) updates;
};

void table_deinit(struct table *table);

// Appends a row. The values fill the stored columns in order, so they skip COLUMN_ROW and computed ones; the rest is
// NULL.
#define TABLE_ADD(table, ...)                                                                                          \
    ({                                                                                                                 \
        const int64_t values_[] = { __VA_ARGS__ };                                                                     \
        table_add(table, values_, COUNT_OF(values_));                                                                  \
    })
row_id table_add(struct table *table, const int64_t *values, size_t count);

// Does nothing for NO_ROW or a dropped row.
void table_set(struct table *table, row_id row, unsigned column, int64_t value);

// Sets the duration of a row that ends at `end`, and gives it. `start_column` + 1 must be the duration.
int64_t table_close(struct table *table, row_id row, unsigned start_column, int64_t end);

static inline bool table_has(const struct table *table, row_id row)
{
    return row < table->count && table->chunks.items[row / CHUNK_ROWS];
}

// NO_VALUE for NO_ROW or a dropped row.
static inline int64_t table_get(const struct table *table, row_id row, unsigned column)
{
    if (UNLIKELY(!table_has(table, row)))
        return NO_VALUE;
    const struct cells *cells = &table->chunks.items[row / CHUNK_ROWS][column];
    if (cells->wide)
        return (int64_t)(cells->wide[row % CHUNK_ROWS] ^ (uint64_t)NO_VALUE);
    if (cells->narrow) {
        uint32_t cell = cells->narrow[row % CHUNK_ROWS];
        return cell ? (int32_t)(cell ^ (uint32_t)INT32_MIN) : NO_VALUE;
    }
    const struct column_spec *spec = &table->spec->columns[column];
    return spec->compute ? spec->compute(table, row) : spec->type == COLUMN_ROW ? (int64_t)row : NO_VALUE;
}

// A cell that refers to a string or to a row.
static inline string_id table_get_text(const struct table *table, row_id row, unsigned column)
{
    int64_t value = table_get(table, row, column);
    return value == NO_VALUE ? 0 : (string_id)value;
}

static inline row_id table_get_row(const struct table *table, row_id row, unsigned column)
{
    int64_t value = table_get(table, row, column);
    return value == NO_VALUE ? NO_ROW : (row_id)value;
}

static inline int64_t row_cell(row_id row)
{
    return row == NO_ROW ? NO_VALUE : (int64_t)row;
}

static inline int64_t nonzero_cell(int64_t value)
{
    return value ? value : NO_VALUE;
}

static inline int64_t real_cell(double value)
{
    int64_t bits = 0; // Also for -0.0, whose bits are NO_VALUE.
    if (value != 0)
        memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline double real_of_cell(int64_t cell)
{
    double value;
    memcpy(&value, &cell, sizeof value);
    return value;
}

// A cell with its type resolved.
struct value {
    enum value_type {
        VALUE_NULL,
        VALUE_INT,
        VALUE_REAL,
        VALUE_TEXT
    } type;
    union {
        int64_t integer;
        double real;
        string_id text;
    };
};

struct value table_value(const struct table *table, row_id row, unsigned column);

// The first row from `row` on that has not been dropped; `count` if there is none.
static inline row_id table_next(const struct table *table, row_id row)
{
    while (row < table->count && !table->chunks.items[row / CHUNK_ROWS])
        row = (row / CHUNK_ROWS + 1) * CHUNK_ROWS;
    return row;
}

#define TABLE_EACH(row, table)                                                                                         \
    for (row_id row = table_next(table, 0); row < (table)->count; row = table_next(table, row + 1))

// The first column of that type or name, or -1.
int table_column_of_type(const struct table *table, enum column_type type);
int table_column_named(const struct table *table, const char *name);

void table_mark_seen(struct table *table);

// Frees the full chunks whose rows all ended before `ts`. An open row keeps its own chunk, and no other.
void table_drop_before(struct table *table, int64_t ts);
