#include "client/analysis/run/links.h"

#include <fnmatch.h>

#include "client/analysis/track/args.h"
#include "client/analysis/track/counters.h"
#include "client/analysis/track/slices.h"

// The first row that matches counts. A new table needs none if it names its columns as the others do.
static const struct rule {
    const char *table, *column; // Shell patterns.
    struct link link;
} rules[] = {
    { "*", "@(ts|ts_end|*_ts)", { LINK_TIME } },
    { "callstack", "self_dur", { LINK_DURATION } },
    { "*", "*itid", { LINK_ROW, "thread" } },
    { "callstack", "*callid", { LINK_ROW, "thread" } },
    { "instant", "@(ref|wakeup_from)", { LINK_ROW, "thread" } },
    { "*", "ipid", { LINK_ROW, "process" } },
    { "*", "@(callstack_id|*_slice_id)", { LINK_ROW, "callstack" } },
    { "*", "@(argset|argsetid|arg_setid)", { LINK_ROW, "args" } },
    { "*", "filter_id", { LINK_ROW, "measure_filter" } },
    { "*_filter", "id", { LINK_ROW, "measure_filter" } },
    { "*", "@(parent_id|next_id|outer_id|origin_id|dst)", { LINK_ROW } },
    { "*", "stack_id", { LINK_STACK } },
    { "*", "frame_id", { LINK_FRAME } },
    { "perf_sample", "callchain_id", { LINK_STACK } },
    { "perf_sample", "event_type_id", { LINK_EVENT } },
    { "native_hook*", "callchain_id", { LINK_CALLCHAIN } },
    { "native_hook*", "@(*symbol_id|file_id|last_lib_id|sub_type_id)", { LINK_TEXT } },
    { "args", "key", { LINK_TEXT } },
};

struct link link_of(const struct table_spec *spec, unsigned column)
{
    enum column_type type = spec->columns[column].type;
    if (type == COLUMN_TEXT || type == COLUMN_START || type == COLUMN_DURATION)
        return (struct link){ type == COLUMN_TEXT ? LINK_TEXT : type == COLUMN_START ? LINK_TIME : LINK_DURATION };
    for (const struct rule *rule = rules; type == COLUMN_INT && rule < rules + COUNT_OF(rules); rule++)
        if (fnmatch(rule->table, spec->name, 0) == 0 &&
            fnmatch(rule->column, spec->columns[column].name, FNM_EXTMATCH) == 0)
            return (struct link){ rule->link.kind, rule->link.table ?: spec->name };
    return (struct link){ LINK_NONE };
}

static bool is(const struct table_spec *spec, unsigned column, const char *table, const char *name)
{
    return strcmp(spec->name, table) == 0 && strcmp(spec->columns[column].name, name) == 0;
}

bool link_varies(const struct table_spec *spec, unsigned column)
{
    return is(spec, column, "args", "value") || is(spec, column, "callstack", "parent_id") ||
           is(spec, column, "measure_filter", "source_arg_set_id");
}

struct link link_at(const struct table *table, row_id row, unsigned column)
{
    if (strcmp(table->spec->name, "args") == 0)
        return (struct link){ table_get(table, row, column - 1) == ARG_TYPE_TEXT ? LINK_TEXT : LINK_NONE };
    if (strcmp(table->spec->name, "callstack") == 0) {
        bool is_async = table_get(table, row, SLICE_COOKIE) != NO_VALUE;
        return (struct link){ LINK_ROW, is_async ? "thread" : "callstack" };
    }
    enum counter_scope scope = table->trace->counters->all.items[row].scope;
    if (scope != COUNTER_PROCESS && scope != COUNTER_THREAD)
        return (struct link){ LINK_NONE };
    return (struct link){ LINK_ROW, scope == COUNTER_PROCESS ? "process" : "thread" };
}
