#include "client/analysis/sql/virtual_table.h"

#include <math.h>

#include "client/analysis/sql/index.h"

// A plan narrows by one column that must equal a value, and by one that must lie in a range. SQLite checks every
// constraint again, so a plan only has to keep all the rows that match.
enum {
    PLAN_EQUAL = 1,
    PLAN_LOW = 2,
    PLAN_HIGH = 4,
    PLAN_EQUAL_SHIFT = 8,
    PLAN_RANGE_SHIFT = 16,
    PLAN_COLUMN_MASK = 0xff,
    SAMPLES = 128,
};

struct column_state {
    struct column_index index;
    uint64_t checked; // The revision, plus one, that `sorted` is for.
    bool sorted;
};

struct virtual_table {
    sqlite3_vtab base;
    struct table *table;
    struct column_state columns[];
};

struct cursor {
    sqlite3_vtab_cursor base;
    const struct table *table;
    const struct column_index *index;
    struct rows span;
};

static const struct column_index row_order;

void virtual_table_declare(struct buf *out, const struct table_spec *spec, bool plain)
{
    static const char *const names[] = { [COLUMN_TEXT] = "TEXT",
                                         [COLUMN_REAL] = "REAL",
                                         [COLUMN_NUMBER] = "NUMERIC",
                                         [COLUMN_HIDDEN_REAL] = "REAL HIDDEN" };
    bool keyed = !plain;
    for (unsigned i = 0; i < spec->column_count; i++) {
        enum column_type type = spec->columns[i].type;
        if (type == COLUMN_HIDDEN_REAL && plain)
            continue;
        buf_printf(out, "%s\"%s\" %s%s", i ? ", " : "(", spec->columns[i].name, names[type] ? names[type] : "INTEGER",
                   type == COLUMN_ROW && !keyed ? " PRIMARY KEY" : "");
        keyed |= type == COLUMN_ROW;
    }
    buf_append_byte(out, ')');
}

static int connect_table(sqlite3 *db, void *trace, int argc, const char *const *argv, sqlite3_vtab **ret, char **error)
{
    struct table *table = trace_table(trace, argv[2]);
    if (!table)
        return SQLITE_ERROR;
    SCOPED(buf) sql = { 0 };
    buf_append_string(&sql, "CREATE TABLE x");
    virtual_table_declare(&sql, table->spec, false);
    int result = sql.failed ? SQLITE_NOMEM : sqlite3_declare_vtab(db, buf_string(&sql));
    if (result != SQLITE_OK)
        return result;
    sqlite3_vtab_config(db, SQLITE_VTAB_INNOCUOUS);
    struct virtual_table *self = calloc(1, sizeof *self + table->spec->column_count * sizeof *self->columns);
    if (!self)
        return SQLITE_NOMEM;
    self->table = table;
    *ret = &self->base;
    return SQLITE_OK;
}

static int disconnect_table(sqlite3_vtab *base)
{
    struct virtual_table *self = CONTAINER_OF(base, struct virtual_table, base);
    for (unsigned i = 0; i < self->table->spec->column_count; i++)
        column_index_deinit(&self->columns[i].index);
    free(self);
    return SQLITE_OK;
}

// How many rows share a value, judged by how often pairs of a sample do.
static double rows_per_value(const struct table *table, unsigned column)
{
    if (table->spec->columns[column].type == COLUMN_ROW)
        return 1;
    int64_t sample[SAMPLES];
    size_t count = MIN(table->count, SAMPLES), equal = 0;
    for (size_t i = 0; i < count; i++) {
        sample[i] = table_get(table, (row_id)((uint64_t)table->count * i / count), column);
        for (size_t j = 0; j < i; j++)
            equal += sample[j] == sample[i] && sample[i] != NO_VALUE;
    }
    return 2 + (count > 1 ? 2.0 * (double)equal / (double)(count * (count - 1)) * table->count : 0);
}

static bool can_search(const struct table *table, sqlite3_index_info *info, int at)
{
    const struct sqlite3_index_constraint *constraint = &info->aConstraint[at];
    if (!constraint->usable || constraint->iColumn < 0)
        return false;
    enum column_type type = table->spec->columns[constraint->iColumn].type;
    if (type == COLUMN_TEXT)
        return constraint->op == SQLITE_INDEX_CONSTRAINT_EQ &&
               sqlite3_stricmp(sqlite3_vtab_collation(info, at), "BINARY") == 0;
    return type == COLUMN_INT || type == COLUMN_ROW || type == COLUMN_START || type == COLUMN_DURATION;
}

struct plan {
    int equal, low, high; // Constraints, or -1.
    int range_column;
    double rows;
};

static void choose_range(const struct table *table, sqlite3_index_info *info, struct plan *plan)
{
    for (int i = 0; i < info->nConstraint; i++) {
        int op = info->aConstraint[i].op, column = info->aConstraint[i].iColumn;
        bool low = op == SQLITE_INDEX_CONSTRAINT_GT || op == SQLITE_INDEX_CONSTRAINT_GE;
        if ((!low && op != SQLITE_INDEX_CONSTRAINT_LT && op != SQLITE_INDEX_CONSTRAINT_LE) ||
            !can_search(table, info, i))
            continue;
        bool is_time = table->spec->columns[column].type == COLUMN_START;
        if (column != plan->range_column && (is_time || (plan->range_column < 0 && plan->equal < 0))) {
            plan->range_column = column;
            plan->low = plan->high = -1;
        }
        if (column == plan->range_column)
            *(low ? &plan->low : &plan->high) = i;
    }
}

static int best_index(sqlite3_vtab *base, sqlite3_index_info *info)
{
    const struct table *table = CONTAINER_OF(base, struct virtual_table, base)->table;
    struct plan plan = { -1, -1, -1, -1, table->count };
    for (int i = 0; i < info->nConstraint; i++) {
        if (info->aConstraint[i].op != SQLITE_INDEX_CONSTRAINT_EQ || !can_search(table, info, i))
            continue;
        double rows = rows_per_value(table, (unsigned)info->aConstraint[i].iColumn);
        if (plan.equal < 0 || rows < plan.rows) {
            plan.equal = i;
            plan.rows = rows;
        }
    }
    bool by_row_number = plan.equal >= 0 && plan.rows == 1;
    choose_range(table, info, &plan);
    const int used[] = { plan.equal, plan.low, plan.high };
    for (int i = 0, argument = 0; i < 3; i++) {
        if (used[i] < 0)
            continue;
        info->aConstraintUsage[used[i]].argvIndex = ++argument;
        info->idxNum |= 1 << i | info->aConstraint[used[i]].iColumn << (i ? PLAN_RANGE_SHIFT : PLAN_EQUAL_SHIFT);
    }
    plan.rows /= plan.low >= 0 && plan.high >= 0 ? 64 : plan.range_column >= 0 ? 3 : 1;
    info->estimatedRows = (sqlite3_int64)MAX(plan.rows, 1);
    info->estimatedCost = MAX(plan.rows, 1) + (by_row_number ? 0 : log2(table->count + 1.0));
    return SQLITE_OK;
}

struct bounds {
    int64_t low, high;
};

// The cells that may equal `value`. Where SQLite's conversions would decide, that is all of them.
static struct bounds bounds_of(const struct table *table, unsigned column, sqlite3_value *value)
{
    static const struct bounds none = { INT64_MAX, NO_VALUE }, any = { NO_VALUE + 1, INT64_MAX };
    int type = sqlite3_value_type(value);
    if (type == SQLITE_NULL)
        return none;
    if (table->spec->columns[column].type == COLUMN_TEXT) {
        if (type != SQLITE_TEXT)
            return any;
        const uint8_t *text = sqlite3_value_text(value);
        string_id id = strings_find(&table->trace->strings, (struct bytes){ text, (size_t)sqlite3_value_bytes(value) });
        return (struct bounds){ id, id };
    }
    if (type == SQLITE_INTEGER)
        return (struct bounds){ sqlite3_value_int64(value), sqlite3_value_int64(value) };
    if (type != SQLITE_FLOAT || !(fabs(sqlite3_value_double(value)) < 9e18))
        return any;
    return (struct bounds){ (int64_t)floor(sqlite3_value_double(value)), (int64_t)ceil(sqlite3_value_double(value)) };
}

static bool start_at(struct virtual_table *self, struct cursor *cursor, unsigned column, struct bounds bounds)
{
    const struct table *table = self->table;
    if (table->spec->columns[column].type == COLUMN_ROW) {
        int64_t from = MIN(MAX(bounds.low, 0), table->count), to = MIN(bounds.high, (int64_t)table->count - 1) + 1;
        cursor->span = (struct rows){ (row_id)from, (row_id)MAX(from, to) };
        return true;
    }
    struct column_index *index = &self->columns[column].index;
    if (!column_index_refresh(index, table, column))
        return false;
    cursor->index = index;
    cursor->span = column_index_narrow(index, (struct rows){ 0, index->count }, table, column, bounds.low, bounds.high);
    return true;
}

static bool is_sorted(struct virtual_table *self, unsigned column)
{
    struct column_state *state = &self->columns[column];
    if (state->checked != self->table->trace->revision + 1) {
        state->checked = self->table->trace->revision + 1;
        state->sorted = column_is_sorted(self->table, column);
    }
    return state->sorted;
}

static void pass_dropped_rows(struct cursor *cursor)
{
    if (!cursor->index->rows)
        cursor->span.from = table_next(cursor->table, cursor->span.from);
}

static int filter(sqlite3_vtab_cursor *base, int plan, const char *unused, int argc, sqlite3_value **argv)
{
    struct virtual_table *self = CONTAINER_OF(base->pVtab, struct virtual_table, base);
    struct cursor *cursor = CONTAINER_OF(base, struct cursor, base);
    const struct table *table = self->table;
    *cursor = (struct cursor){ *base, table, &row_order, { 0, table->count } };
    unsigned equal_column = plan >> PLAN_EQUAL_SHIFT & PLAN_COLUMN_MASK;
    unsigned range_column = plan >> PLAN_RANGE_SHIFT & PLAN_COLUMN_MASK;
    struct bounds equal = { 0 }, range = { NO_VALUE + 1, INT64_MAX };
    if (plan & PLAN_EQUAL)
        equal = bounds_of(table, equal_column, *argv++);
    if (plan & PLAN_LOW)
        range.low = bounds_of(table, range_column, *argv++).low;
    if (plan & PLAN_HIGH)
        range.high = bounds_of(table, range_column, *argv++).high;
    if (plan && !(plan & PLAN_EQUAL ? start_at(self, cursor, equal_column, equal)
                                    : start_at(self, cursor, range_column, range)))
        return SQLITE_NOMEM;
    // Rows with one value are in the table's order, which is usually that of time.
    if (plan & PLAN_EQUAL && plan & (PLAN_LOW | PLAN_HIGH) && equal.low == equal.high && is_sorted(self, range_column))
        cursor->span = column_index_narrow(cursor->index, cursor->span, table, range_column, range.low, range.high);
    pass_dropped_rows(cursor);
    return SQLITE_OK;
}

static int open_cursor(sqlite3_vtab *table, sqlite3_vtab_cursor **ret)
{
    struct cursor *cursor = calloc(1, sizeof *cursor);
    if (cursor)
        *ret = &cursor->base;
    return cursor ? SQLITE_OK : SQLITE_NOMEM;
}

static int close_cursor(sqlite3_vtab_cursor *base)
{
    free(CONTAINER_OF(base, struct cursor, base));
    return SQLITE_OK;
}

static int next(sqlite3_vtab_cursor *base)
{
    struct cursor *cursor = CONTAINER_OF(base, struct cursor, base);
    cursor->span.from++;
    pass_dropped_rows(cursor);
    return SQLITE_OK;
}

static int at_end(sqlite3_vtab_cursor *base)
{
    const struct cursor *cursor = CONTAINER_OF(base, struct cursor, base);
    return cursor->span.from >= cursor->span.to;
}

static int current_row(sqlite3_vtab_cursor *base, sqlite3_int64 *ret)
{
    const struct cursor *cursor = CONTAINER_OF(base, struct cursor, base);
    *ret = column_index_row(cursor->index, cursor->span.from);
    return SQLITE_OK;
}

static int read_cell(sqlite3_vtab_cursor *base, sqlite3_context *context, int column)
{
    const struct cursor *cursor = CONTAINER_OF(base, struct cursor, base);
    struct value value =
        table_value(cursor->table, column_index_row(cursor->index, cursor->span.from), (unsigned)column);
    if (value.type == VALUE_INT)
        sqlite3_result_int64(context, value.integer);
    else if (value.type == VALUE_REAL)
        sqlite3_result_double(context, value.real);
    else if (value.type == VALUE_TEXT)
        sqlite3_result_text(context, strings_get(&cursor->table->trace->strings, value.text), -1, SQLITE_STATIC);
    return SQLITE_OK;
}

int virtual_table_register(sqlite3 *db, struct trace *trace)
{
    static const sqlite3_module module = {
        .xCreate = connect_table,
        .xConnect = connect_table,
        .xBestIndex = best_index,
        .xDisconnect = disconnect_table,
        .xDestroy = disconnect_table,
        .xOpen = open_cursor,
        .xClose = close_cursor,
        .xFilter = filter,
        .xNext = next,
        .xEof = at_end,
        .xColumn = read_cell,
        .xRowid = current_row,
    };
    return sqlite3_create_module(db, "columns", &module, trace);
}
