// A column's rows in the order of their values, built when a query first needs it. Equal values keep the rows' order.
#pragma once

#include "client/analysis/store/table.h"

// Zero is an index that was never built.
struct column_index {
    row_id *rows; // NULL if the rows are in order as they are, from row 0 on.
    row_id count;
    uint64_t revision; // Of the trace, plus one.
};

// Positions in an index.
struct rows {
    row_id from, to;
};

void column_index_deinit(struct column_index *index);

// Builds it again if the trace has changed. False without memory.
bool column_index_refresh(struct column_index *index, const struct table *table, unsigned column);

// Whether values never fall from row to row. Builds nothing.
bool column_is_sorted(const struct table *table, unsigned column);

static inline row_id column_index_row(const struct column_index *index, row_id position)
{
    return index->rows ? index->rows[position] : position;
}

// The part of `span` whose values in `column` lie from `low` to `high`. They must rise through the span.
struct rows column_index_narrow(const struct column_index *index, struct rows span, const struct table *table,
                                unsigned column, int64_t low, int64_t high);
