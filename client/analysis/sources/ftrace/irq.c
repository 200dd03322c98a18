// Interrupts, as the table `irq`, and the work that they put off, as slices of the worker.
#include <inttypes.h>

#include "client/analysis/sources/ftrace/events.h"
#include "client/analysis/track/args.h"
#include "client/analysis/track/slices.h"

enum {
    IRQ_TS = 1,
    IRQ_ARGSET = 9
};

// A CPU is in at most one of each.
enum level {
    LEVEL_SOFT,
    LEVEL_HARD,
    LEVEL_IPI,
    LEVELS
};

struct irq {
    struct trace *trace;
    struct table table;
    struct map open;    // From a CPU and a level to a row.
    struct map working; // From an itid to its slice.
};

DEFINE_TABLE(irq_spec, "irq", { "id", COLUMN_ROW }, { "ts", COLUMN_START }, { "dur", COLUMN_DURATION }, { "callid" },
             { "cat", COLUMN_TEXT }, { "name", COLUMN_TEXT }, { "depth" }, { "cookie" }, { "parent_id" },
             { "argsetid" }, { "flag", COLUMN_TEXT });

static row_id enter(struct irq *irq, const struct kernel_event *event, enum level level, string_id name)
{
    static const char *const categories[] = { "softirq", "irq", "ipi" };
    uint64_t cpu = (uint64_t)event->cpu * LEVELS;
    int64_t depth = 0, parent = NO_VALUE;
    for (enum level outer = 0; outer < level; outer++) {
        const uint64_t *row = map_find(&irq->open, cpu + outer);
        depth += row != NULL;
        parent = row ? (int64_t)*row : parent;
    }
    row_id row = TABLE_ADD(&irq->table, event->ts, NO_VALUE, event->cpu,
                           trace_intern_string(irq->trace, categories[level]), name, depth, NO_VALUE, parent);
    irq->trace->failed |= !map_put(&irq->open, cpu + level, row);
    return row;
}

static row_id take(struct irq *irq, struct map *map, uint64_t key, const char *what)
{
    const uint64_t *open = map_find(map, key);
    row_id row = open ? (row_id)*open : NO_ROW;
    if (!map_remove(map, key))
        health_count_one(irq->trace, "trace", what, TALLY_NOT_MATCH);
    return row;
}

static row_id leave(struct irq *irq, const struct kernel_event *event, enum level level)
{
    row_id row = take(irq, &irq->open, (uint64_t)event->cpu * LEVELS + level, "an interrupt's exit without its entry");
    table_close(&irq->table, row, IRQ_TS, event->ts);
    return row;
}

static void on_hard_entry(void *state, const struct kernel_event *event)
{
    struct irq *irq = state;
    row_id row = enter(irq, event, LEVEL_HARD, (string_id)event->values[1]);
    table_set(&irq->table, row, IRQ_ARGSET,
              row_cell(args_add_int(irq->trace, NO_ROW, "irq", (int32_t)event->values[0])));
}

static void on_hard_exit(void *state, const struct kernel_event *event)
{
    leave(state, event, LEVEL_HARD);
}

static void on_soft_entry(void *state, const struct kernel_event *event)
{
    static const char *const actions[] = { "HI",       "TIMER",   "NET_TX", "NET_RX",  "BLOCK",
                                           "IRQ_POLL", "TASKLET", "SCHED",  "HRTIMER", "RCU" };
    struct irq *irq = state;
    uint64_t vector = (uint64_t)event->values[0];
    enter(irq, event, LEVEL_SOFT,
          vector < COUNT_OF(actions) ? trace_intern_string(irq->trace, actions[vector])
                                     : trace_intern_format(irq->trace, "%" PRIu64, vector));
}

static void on_soft_exit(void *state, const struct kernel_event *event)
{
    leave(state, event, LEVEL_SOFT);
}

static void on_ipi_entry(void *state, const struct kernel_event *event)
{
    enter(state, event, LEVEL_IPI, (string_id)event->values[0]);
}

static void on_ipi_exit(void *state, const struct kernel_event *event)
{
    leave(state, event, LEVEL_IPI);
}

static void on_work_start(void *state, const struct kernel_event *event)
{
    struct irq *irq = state;
    struct trace *trace = irq->trace;
    uint64_t address = (uint64_t)event->values[0];
    string_id name = (string_id)event->values[1];
    if (!name && !(name = kernel_events_symbol(trace_module(trace, &kernel_events_module), address)))
        name = trace_intern_format(trace, "0x%" PRIx64, address);
    trace->failed |=
        !map_put(&irq->working, event->itid,
                 slices_begin_own(trace, event->ts, event->itid, trace_intern_string(trace, "workqueue"), name));
}

static void on_work_end(void *state, const struct kernel_event *event)
{
    struct irq *irq = state;
    slices_end_own(irq->trace, event->ts, event->itid,
                   take(irq, &irq->working, event->itid, "a work's end without its start"));
}

static void irq_init(void *state, struct trace *trace)
{
    struct irq *irq = state;
    irq->trace = trace;
    trace_add_table(trace, &irq->table, &irq_spec);
}

static void irq_deinit(void *state)
{
    struct irq *irq = state;
    map_deinit(&irq->open);
    map_deinit(&irq->working);
}

const struct module irq_module = { sizeof(struct irq), irq_init, irq_deinit };

static const struct event_kind kinds[] = {
    { "irq_handler_entry", 1500, on_hard_entry, { { 1, "irq=" }, { 2, " name=", FIELD_TEXT } } },
    { "irq_handler_exit", 1501, on_hard_exit },
    { "softirq_entry", 1502, on_soft_entry, { { 1, "vec=" } } },
    { "softirq_exit", 1503, on_soft_exit },
    { "softirq_raise", 1504 },
    { "ipi_entry", 0, on_ipi_entry, { { 0, "(", FIELD_TEXT }, { 0, ")", FIELD_TEXT } } },
    { "ipi_exit", 0, on_ipi_exit },
    { "workqueue_execute_end", 3101, on_work_end },
    { "workqueue_execute_start", 3102, on_work_start, { { 2 }, { 0, " function ", FIELD_TEXT } } },
    { NULL },
};

const struct event_group irq_events = { &irq_module, kinds };
