#include "client/analysis/store/table.h"

static void free_chunk(struct table *table, struct cells **chunk)
{
    for (unsigned column = 0; *chunk && column < table->spec->column_count; column++) {
        free((*chunk)[column].narrow);
        free((*chunk)[column].wide);
    }
    free(TAKE(*chunk));
}

void table_deinit(struct table *table)
{
    VEC_EACH(chunk, &table->chunks)
        free_chunk(table, chunk);
    vec_deinit(&table->chunks);
    vec_deinit(&table->updates);
}

static bool widen(struct cells *cells)
{
    cells->wide = calloc(CHUNK_ROWS, sizeof *cells->wide);
    if (!cells->wide)
        return false;
    for (size_t i = 0; cells->narrow && i < CHUNK_ROWS; i++)
        if (cells->narrow[i])
            cells->wide[i] = (uint64_t)(int32_t)(cells->narrow[i] ^ (uint32_t)INT32_MIN) ^ (uint64_t)NO_VALUE;
    free(TAKE(cells->narrow));
    return true;
}

static inline bool store(struct cells *cells, size_t at, int64_t value)
{
    if (!cells->wide && value == NO_VALUE) {
        if (cells->narrow)
            cells->narrow[at] = 0;
    } else if (!cells->wide && value > INT32_MIN && value <= INT32_MAX) {
        if (UNLIKELY(!cells->narrow) && !(cells->narrow = calloc(CHUNK_ROWS, sizeof *cells->narrow)))
            return false;
        cells->narrow[at] = (uint32_t)value ^ (uint32_t)INT32_MIN;
    } else {
        if (UNLIKELY(!cells->wide) && !widen(cells))
            return false;
        cells->wide[at] = (uint64_t)value ^ (uint64_t)NO_VALUE;
    }
    return true;
}

static int64_t normalised(const struct column_spec *column, int64_t value)
{
    return !value && column->type == COLUMN_TEXT ? NO_VALUE : value;
}

static bool add_chunk(struct table *table)
{
    if (table->count >= NO_ROW - 2 * CHUNK_ROWS || !vec_reserve(&table->chunks, 1))
        return false;
    struct cells *chunk = calloc(table->spec->column_count, sizeof *chunk);
    return chunk && vec_push(&table->chunks, chunk);
}

row_id table_add(struct table *table, const int64_t *values, size_t count)
{
    size_t at = table->count % CHUNK_ROWS;
    if (UNLIKELY(!at) && !add_chunk(table)) {
        table->failed = true;
        return NO_ROW;
    }
    struct cells *cells = table->chunks.items[table->count / CHUNK_ROWS];
    for (const struct column_spec *column = table->spec->columns; count; column++, cells++) {
        if (column->compute || column->type == COLUMN_ROW)
            continue;
        if (UNLIKELY(!store(cells, at, normalised(column, *values++))))
            table->failed = true;
        count--;
    }
    return table->count++;
}

void table_set(struct table *table, row_id row, unsigned column, int64_t value)
{
    if (!table_has(table, row))
        return;
    value = normalised(&table->spec->columns[column], value);
    if (row < table->seen && table_get(table, row, column) != value)
        table->failed |= !vec_push(&table->updates, (struct cell_address){ row, column });
    table->failed |= !store(&table->chunks.items[row / CHUNK_ROWS][column], row % CHUNK_ROWS, value);
}

int64_t table_close(struct table *table, row_id row, unsigned start_column, int64_t end)
{
    int64_t start = table_get(table, row, start_column);
    int64_t duration = start != NO_VALUE && end > start ? end - start : 0;
    table_set(table, row, start_column + 1, duration);
    return duration;
}

struct value table_value(const struct table *table, row_id row, unsigned column)
{
    enum column_type type = table->spec->columns[column].type;
    int64_t cell = table_get(table, row, column);
    if (cell == NO_VALUE && type == COLUMN_NUMBER) {
        cell = table_get(table, row, column + 1);
        type = COLUMN_REAL;
    }
    if (cell == NO_VALUE)
        return (struct value){ VALUE_NULL };
    if (type == COLUMN_TEXT)
        return (struct value){ VALUE_TEXT, .text = (string_id)cell };
    return (struct value){ type == COLUMN_REAL || type == COLUMN_HIDDEN_REAL ? VALUE_REAL : VALUE_INT,
                           .integer = cell };
}

int table_column_of_type(const struct table *table, enum column_type type)
{
    for (unsigned column = 0; column < table->spec->column_count; column++)
        if (table->spec->columns[column].type == type)
            return (int)column;
    return -1;
}

int table_column_named(const struct table *table, const char *name)
{
    for (unsigned column = 0; column < table->spec->column_count; column++)
        if (strcmp(table->spec->columns[column].name, name) == 0)
            return (int)column;
    return -1;
}

void table_mark_seen(struct table *table)
{
    table->seen = table->count;
    table->updates.count = 0;
}

static bool chunk_ended_before(const struct table *table, row_id first, int start, int duration, int64_t ts)
{
    // From the back, where a chunk that is too young shows it at once.
    for (row_id row = first + CHUNK_ROWS; row-- > first;) {
        int64_t length = duration < 0 ? 0 : table_get(table, row, (unsigned)duration);
        if (length == NO_VALUE || table_get(table, row, (unsigned)start) + length >= ts)
            return false;
    }
    return true;
}

void table_drop_before(struct table *table, int64_t ts)
{
    int start = table_column_of_type(table, COLUMN_START), duration = table_column_of_type(table, COLUMN_DURATION);
    for (row_id i = 0; start >= 0 && i < table->count / CHUNK_ROWS; i++)
        if (table->chunks.items[i] && chunk_ended_before(table, i * CHUNK_ROWS, start, duration, ts))
            free_chunk(table, &table->chunks.items[i]);
}
