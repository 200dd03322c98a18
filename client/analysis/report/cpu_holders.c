#include "client/analysis/report/cpu_holders.h"

#include <inttypes.h>

#include "client/analysis/sources/ftrace/sched.h"
#include "client/analysis/sql/index.h"

struct holders {
    const struct table *slices, *states;
    struct column_index by_cpu, by_thread;
};

static void holders_destroy(void *pointer)
{
    struct holders *holders = pointer;
    column_index_deinit(&holders->by_cpu);
    column_index_deinit(&holders->by_thread);
    free(holders);
}

static struct rows rows_with(const struct column_index *index, const struct table *table, unsigned column,
                             int64_t value)
{
    return column_index_narrow(index, (struct rows){ 0, index->count }, table, column, value, value);
}

// Only a running row has a CPU.
static int64_t find_cpu(const struct holders *holders, sqlite3_value *id)
{
    const struct table *states = holders->states;
    const struct column_index *index = &holders->by_thread;
    row_id row = (row_id)sqlite3_value_int64(id);
    if (!table_has(states, row))
        return NO_VALUE;
    struct rows own = rows_with(index, states, STATE_ITID, table_get(states, row, STATE_ITID));
    row_id at = column_index_narrow(index, own, states, STATE_ID, row, row).from;
    int64_t cpu = at > own.from ? table_get(states, column_index_row(index, at - 1), STATE_CPU) : NO_VALUE;
    return cpu == NO_VALUE && at + 1 < own.to ? table_get(states, column_index_row(index, at + 1), STATE_CPU) : cpu;
}

static void awaited_cpu(sqlite3_context *context, int argc, sqlite3_value **argv)
{
    int64_t cpu = find_cpu(sqlite3_user_data(context), argv[0]);
    if (cpu != NO_VALUE)
        sqlite3_result_int64(context, cpu);
}

static void cpu_holders(sqlite3_context *context, int argc, sqlite3_value **argv)
{
    const struct holders *holders = sqlite3_user_data(context);
    const struct table *slices = holders->slices;
    const struct column_index *index = &holders->by_cpu;
    int64_t from = sqlite3_value_int64(argv[1]), to = sqlite3_value_int64(argv[2]);
    struct rows on_cpu = rows_with(index, slices, SCHED_CPU, find_cpu(holders, argv[0]));
    struct rows inside = column_index_narrow(index, on_cpu, slices, SCHED_TS, from, to);
    SCOPED(buf) json = { 0 };
    buf_append_byte(&json, '[');
    // The slice before them reaches into the span.
    for (row_id at = inside.from - (inside.from > on_cpu.from); at < inside.to; at++) {
        row_id row = column_index_row(index, at);
        int64_t end = table_get(slices, row, SCHED_TS_END);
        int64_t overlap = (end == NO_VALUE ? to : MIN(end, to)) - MAX(table_get(slices, row, SCHED_TS), from);
        if (overlap > 0)
            buf_printf(&json, "%s[%" PRId64 ",%" PRId64 "]", json.size > 1 ? "," : "",
                       table_get(slices, row, SCHED_ITID), overlap);
    }
    buf_append_byte(&json, ']');
    if (json.failed)
        sqlite3_result_error_nomem(context);
    else
        sqlite3_result_text(context, buf_string(&json), -1, SQLITE_TRANSIENT);
}

struct sonde_error *cpu_holders_register(struct report *report)
{
    struct holders *holders = calloc(1, sizeof *holders);
    if (!holders)
        return sonde_error_no_memory();
    holders->slices = trace_table(report->trace, "sched_slice");
    holders->states = trace_table(report->trace, "thread_state");
    // The connection owns it from here, even if this fails.
    if (sqlite3_create_function_v2(report->db, "cpu_holders", 3, SQLITE_UTF8, holders, cpu_holders, NULL, NULL,
                                   holders_destroy) ||
        sqlite3_create_function(report->db, "awaited_cpu", 1, SQLITE_UTF8, holders, awaited_cpu, NULL, NULL))
        return database_error(report->db);
    if (!column_index_refresh(&holders->by_cpu, holders->slices, SCHED_CPU) ||
        !column_index_refresh(&holders->by_thread, holders->states, STATE_ITID))
        return sonde_error_no_memory();
    return NULL;
}
