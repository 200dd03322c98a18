// Extra named values of a slice or another row. A set's number is the row of its first argument.
#pragma once

#include "client/analysis/trace.h"

enum {
    ARG_KEY = 1,
    ARG_DATATYPE,
    ARG_VALUE,
    ARG_REAL,
    ARG_SET,
    ARG_NEXT,
};

enum arg_type {
    ARG_TYPE_INT,
    ARG_TYPE_TEXT, // The value is a string_id.
    ARG_TYPE_REAL, // The value is a real_cell().
    ARG_TYPE_BOOL,
};

struct args {
    struct table table;
};

// Adds to `set`, or starts one for NO_ROW. Gives the set.
row_id args_add(struct trace *trace, row_id set, string_id key, enum arg_type type, int64_t value);

// The same with a literal key.
row_id args_add_int(struct trace *trace, row_id set, const char *key, int64_t value);
row_id args_add_text(struct trace *trace, row_id set, const char *key, string_id value);

// Moves the arguments of `other` into `set`, and gives the result. Either may be NO_ROW.
row_id args_merge(struct trace *trace, row_id set, row_id other);

#define ARGS_EACH(row, trace, set)                                                                                     \
    for (row_id row = (set); row != NO_ROW; row = table_get_row(&(trace)->args->table, row, ARG_NEXT))
