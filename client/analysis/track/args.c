#include "client/analysis/track/args.h"

#include "client/analysis/module.h"

DEFINE_TABLE(args_spec, "args", { "id", COLUMN_ROW }, { "key" }, { "datatype" }, { "value", COLUMN_NUMBER },
             { "real", COLUMN_HIDDEN_REAL }, { "argset" }, { "next_id" });

static const char views[] = "CREATE VIEW arguments AS SELECT a.argset, k.data AS key,"
                            " iif(a.datatype = 1, (SELECT data FROM data_dict WHERE id = a.value), a.value) AS value"
                            " FROM args a LEFT JOIN data_dict k ON k.id = a.key;";

// Right behind the first, so that it takes no walk.
static void link_into(struct table *table, row_id set, row_id row)
{
    table_set(table, row, ARG_SET, set);
    table_set(table, row, ARG_NEXT, table_get(table, set, ARG_NEXT));
    table_set(table, set, ARG_NEXT, row_cell(row));
}

row_id args_add(struct trace *trace, row_id set, string_id key, enum arg_type type, int64_t value)
{
    struct table *table = &trace->args->table;
    bool real = type == ARG_TYPE_REAL;
    row_id row = TABLE_ADD(table, key, type, real ? NO_VALUE : value, real ? value : NO_VALUE, table->count);
    if (set == NO_ROW)
        return row;
    link_into(table, set, row);
    return set;
}

row_id args_add_int(struct trace *trace, row_id set, const char *key, int64_t value)
{
    return args_add(trace, set, trace_intern_string(trace, key), ARG_TYPE_INT, value);
}

row_id args_add_text(struct trace *trace, row_id set, const char *key, string_id value)
{
    return value ? args_add(trace, set, trace_intern_string(trace, key), ARG_TYPE_TEXT, value) : set;
}

row_id args_merge(struct trace *trace, row_id set, row_id other)
{
    struct table *table = &trace->args->table;
    if (set == NO_ROW)
        return other;
    while (other != NO_ROW) {
        row_id next = table_get_row(table, other, ARG_NEXT);
        link_into(table, set, other);
        other = next;
    }
    return set;
}

static void args_init(void *state, struct trace *trace)
{
    trace->args = state;
    trace_add_table(trace, &trace->args->table, &args_spec);
}

const struct module args_module = { sizeof(struct args), args_init, .views = views };
