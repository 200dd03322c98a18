#include "client/analysis/sources/ftrace/syscalls.h"

#include <inttypes.h>

#include "client/analysis/sources/ftrace/events.h"

enum {
    SYSCALL_TS = 1,
    SYSCALL_DUR,
    SYSCALL_ITID,
    SYSCALL_NUMBER,
    SYSCALL_NAME,
    SYSCALL_RET,
};

struct syscalls {
    struct trace *trace;
    struct table table;
    struct map names;
    VEC(row_id) open; // By itid, plus one.
    bool has_raw;
};

extern const struct module syscalls_module;

DEFINE_TABLE(syscall_spec, "syscall", { "id", COLUMN_ROW }, { "ts", COLUMN_START }, { "dur", COLUMN_DURATION },
             { "itid" }, { "syscall_number" }, { "name", COLUMN_TEXT }, { "ret" });

static const char views[] = "CREATE VIEW syscalls AS SELECT s.id, s.ts, s.dur, s.name, s.ret, t.itid, t.tid, t.thread,"
                            " t.ipid, t.pid, t.process FROM syscall s JOIN threads t ON t.itid = s.itid;";

void syscalls_name(struct trace *trace, uint64_t number, string_id name)
{
    struct syscalls *syscalls = trace_module(trace, &syscalls_module);
    trace->failed |= !map_put(&syscalls->names, number, name);
}

static void enter(struct syscalls *syscalls, int64_t ts, row_id itid, int64_t number, string_id name)
{
    row_id *open = TRACE_SLOT(syscalls->trace, &syscalls->open, itid);
    if (open)
        *open = TABLE_ADD(&syscalls->table, ts, NO_VALUE, itid, number, name) + 1;
}

// A call that began before the trace, or in the parent of a new thread, has no row. A return from a signal handler
// ends with the number -1.
static void leave(struct syscalls *syscalls, int64_t ts, row_id itid, int64_t number, int64_t result)
{
    row_id row = itid < syscalls->open.count ? syscalls->open.items[itid] - 1 : NO_ROW;
    if (row == NO_ROW || (number != -1 && number != table_get(&syscalls->table, row, SYSCALL_NUMBER)))
        return;
    table_close(&syscalls->table, row, SYSCALL_TS, ts);
    table_set(&syscalls->table, row, SYSCALL_RET, result);
    syscalls->open.items[itid] = 0;
}

void syscalls_enter_named(struct trace *trace, int64_t ts, row_id itid, int64_t number, const char *name)
{
    struct syscalls *syscalls = trace_module(trace, &syscalls_module);
    if (!syscalls->has_raw)
        enter(syscalls, ts, itid, number, trace_intern_string(trace, name));
}

void syscalls_exit_named(struct trace *trace, int64_t ts, row_id itid, int64_t number, int64_t result)
{
    struct syscalls *syscalls = trace_module(trace, &syscalls_module);
    if (!syscalls->has_raw)
        leave(syscalls, ts, itid, number, result);
}

static void on_enter(void *state, const struct kernel_event *event)
{
    struct syscalls *syscalls = state;
    int64_t number = event->values[0];
    const uint64_t *name = map_find(&syscalls->names, (uint64_t)number);
    syscalls->has_raw = true;
    enter(syscalls, event->ts, event->itid, number,
          name ? (string_id)*name : trace_intern_format(syscalls->trace, "sys_%" PRId64, number));
}

static void on_leave(void *state, const struct kernel_event *event)
{
    leave(state, event->ts, event->itid, event->values[0], event->values[1]);
}

static void syscalls_init(void *state, struct trace *trace)
{
    struct syscalls *syscalls = state;
    syscalls->trace = trace;
    trace_add_table(trace, &syscalls->table, &syscall_spec);
}

static void syscalls_deinit(void *state)
{
    struct syscalls *syscalls = state;
    map_deinit(&syscalls->names);
    vec_deinit(&syscalls->open);
}

const struct module syscalls_module = { sizeof(struct syscalls), syscalls_init, syscalls_deinit, views };

static const struct event_kind kinds[] = {
    { "sys_enter", 2200, on_enter, { { 1, "NR " } } },
    { "sys_exit", 2201, on_leave, { { 1, "NR " }, { 2, " = " } } },
    { NULL },
};

const struct event_group syscall_events = { &syscalls_module, kinds };
