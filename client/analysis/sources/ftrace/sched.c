// Scheduling and the lives of threads: sched_slice, thread_state and instant.
#include <inttypes.h>
#include <sched.h>

#include "client/analysis/sources/ftrace/events.h"
#include "client/analysis/sources/ftrace/sched.h"
#include "client/analysis/track/args.h"
#include "client/analysis/track/tasks.h"

// A thread's rows of thread_state, plus one.
struct thread_rows {
    row_id open, previous;
    row_id waker; // An itid plus one, from sched_waking until its sched_wakeup.
};

struct sched {
    struct trace *trace;
    struct table slices, states, instants;
    struct map on_cpu;               // From a CPU to its open slice.
    VEC(struct thread_rows) threads; // By itid.
    uint64_t breaks;                 // Switches away from a thread that was not seen to get that CPU.
    string_id running, runnable, preempted, dead, zombie, wakeup, waking, itid;
};

static int64_t slice_end(const struct table *table, row_id row)
{
    int64_t dur = table_get(table, row, SCHED_DUR);
    return dur == NO_VALUE ? NO_VALUE : table_get(table, row, SCHED_TS) + dur;
}

// Computed, because a thread's process may be learned later.
static int64_t slice_ipid(const struct table *table, row_id row)
{
    return row_cell(tasks_process_of(table->trace, table_get_row(table, row, SCHED_ITID)));
}

static int64_t state_tid(const struct table *table, row_id row)
{
    return table_get(&table->trace->tasks->threads, table_get_row(table, row, STATE_ITID), THREAD_TID);
}

static int64_t state_pid(const struct table *table, row_id row)
{
    return table_get(&table->trace->tasks->processes,
                     tasks_process_of(table->trace, table_get_row(table, row, STATE_ITID)), PROCESS_PID);
}

DEFINE_TABLE(slice_spec, "sched_slice", { "id", COLUMN_ROW }, { "ts", COLUMN_START }, { "dur", COLUMN_DURATION },
             { "ts_end", .compute = slice_end }, { "cpu" }, { "itid" }, { "ipid", .compute = slice_ipid },
             { "end_state", COLUMN_TEXT }, { "priority" }, { "arg_setid" }, { "prev_itid" },
             { "prev_state", COLUMN_TEXT });
DEFINE_TABLE(state_spec, "thread_state", { "id", COLUMN_ROW }, { "ts", COLUMN_START }, { "dur", COLUMN_DURATION },
             { "cpu" }, { "itid" }, { "tid", .compute = state_tid }, { "pid", .compute = state_pid },
             { "state", COLUMN_TEXT }, { "arg_setid" }, { "waker_itid" });
DEFINE_TABLE(instant_spec, "instant", { "ts", COLUMN_START }, { "name", COLUMN_TEXT }, { "ref" }, { "wakeup_from" },
             { "ref_type", COLUMN_TEXT }, { "value" });

static const char views[] =
    "CREATE VIEW sched AS SELECT s.id, s.ts, s.dur, s.cpu, s.end_state, s.priority, t.itid, t.tid, t.thread, t.ipid,"
    " t.pid, t.process FROM sched_slice s JOIN threads t ON t.itid = s.itid;"
    "CREATE VIEW states AS SELECT s.id, s.ts, s.dur, s.state, s.cpu, t.itid, t.tid, t.thread, t.ipid, t.pid, t.process,"
    " s.waker_itid, w.name AS waker FROM thread_state s JOIN threads t ON t.itid = s.itid"
    " LEFT JOIN thread w ON w.id = s.waker_itid;";

static row_id open_state(const struct sched *sched, row_id itid)
{
    return itid < sched->threads.count ? sched->threads.items[itid].open - 1 : NO_ROW;
}

static void enter_state(struct sched *sched, int64_t ts, row_id itid, string_id state, int64_t cpu, int64_t waker)
{
    struct thread_rows *rows = itid ? TRACE_SLOT(sched->trace, &sched->threads, itid) : NULL;
    if (!rows)
        return;
    table_close(&sched->states, rows->open - 1, STATE_TS, ts);
    rows->previous = rows->open;
    bool gone = state == sched->dead || state == sched->zombie;
    rows->open = TABLE_ADD(&sched->states, ts, gone ? 0 : NO_VALUE, cpu, itid, state, NO_VALUE, waker) + 1;
    if (gone)
        tasks_thread_dead(sched->trace, ts, itid);
}

static row_id named_thread(struct sched *sched, int64_t name, int64_t tid)
{
    row_id itid = tasks_thread(sched->trace, (int32_t)tid, 0);
    if (itid)
        tasks_name_thread(sched->trace, itid, (string_id)name);
    return itid;
}

// A thread has left this CPU unseen. Its state is unknown until the next event about it.
static void lose_sight(struct sched *sched, const struct kernel_event *event, row_id itid)
{
    sched->breaks++;
    row_id row = open_state(sched, itid);
    if (row == NO_ROW || table_get(&sched->states, row, STATE_CPU) != event->cpu)
        return;
    table_close(&sched->states, row, STATE_TS, event->ts);
    sched->threads.items[itid].open = 0;
}

static void on_switch(void *state, const struct kernel_event *event)
{
    enum {
        PREV_COMM,
        PREV_PID,
        PREV_STATE,
        NEXT_COMM,
        NEXT_PID,
        NEXT_PRIO
    };
    struct sched *sched = state;
    const int64_t *value = event->values;
    row_id prev = named_thread(sched, value[PREV_COMM], value[PREV_PID]);
    row_id next = named_thread(sched, value[NEXT_COMM], value[NEXT_PID]);
    uint64_t *open = map_slot(&sched->on_cpu, event->cpu);
    if (!open) {
        sched->trace->failed = true;
        return;
    }
    if (!sched->slices.count && !tasks_thread_is_named(sched->trace, 0))
        tasks_name_thread(sched->trace, 0, trace_intern_string(sched->trace, "swapper"));
    row_id holder = table_get_row(&sched->slices, (row_id)*open - 1, SCHED_ITID);
    if (*open && holder != prev)
        lose_sight(sched, event, holder);
    table_close(&sched->slices, (row_id)*open - 1, SCHED_TS, event->ts);
    table_set(&sched->slices, (row_id)*open - 1, SCHED_END_STATE, value[PREV_STATE]);
    *open = TABLE_ADD(&sched->slices, event->ts, NO_VALUE, event->cpu, next, 0, (int32_t)value[NEXT_PRIO], NO_VALUE,
                      prev, value[PREV_STATE]) +
            1;
    // With a coarse clock, its switch onto another CPU at the same moment may have come first.
    int64_t prev_cpu = table_get(&sched->states, open_state(sched, prev), STATE_CPU);
    if (prev_cpu == NO_VALUE || prev_cpu == event->cpu ||
        table_get(&sched->states, open_state(sched, prev), STATE_TS) != event->ts)
        enter_state(sched, event->ts, prev, (string_id)value[PREV_STATE], NO_VALUE, NO_VALUE);
    enter_state(sched, event->ts, next, sched->running, event->cpu, NO_VALUE);
    tasks_count_switch(sched->trace, next);
}

// An interrupt counts as the idle task, whichever thread it happened to hit.
static row_id waker_of(const struct kernel_event *event)
{
    return event->in_interrupt ? 0 : event->itid;
}

// This comes from the waker. sched_wakeup may come later, from whatever runs on the woken thread's CPU.
static void on_waking(void *state, const struct kernel_event *event)
{
    struct sched *sched = state;
    row_id itid = named_thread(sched, event->values[0], event->values[1]);
    TABLE_ADD(&sched->instants, event->ts, sched->waking, itid, event->itid, sched->itid);
    struct thread_rows *rows = TRACE_SLOT(sched->trace, &sched->threads, itid);
    if (rows)
        rows->waker = waker_of(event) + 1;
}

static void on_wakeup(void *state, const struct kernel_event *event)
{
    struct sched *sched = state;
    row_id itid = named_thread(sched, event->values[0], event->values[1]);
    TABLE_ADD(&sched->instants, event->ts, sched->wakeup, itid, event->itid, sched->itid);
    string_id now = table_get_text(&sched->states, open_state(sched, itid), STATE_STATE);
    struct thread_rows *rows = TRACE_SLOT(sched->trace, &sched->threads, itid);
    if (!rows)
        return;
    row_id waker = rows->waker ? rows->waker - 1 : waker_of(event);
    rows->waker = 0;
    if (now != sched->running && now != sched->runnable && now != sched->preempted)
        enter_state(sched, event->ts, itid, sched->runnable, NO_VALUE, waker);
}

// It comes with the wake-up, just before or just after.
static void on_blocked_reason(void *state, const struct kernel_event *event)
{
    enum {
        PID,
        IO_WAIT,
        CALLER
    };
    struct sched *sched = state;
    struct trace *trace = sched->trace;
    row_id itid = tasks_find_thread(trace, (int32_t)event->values[PID]), row = open_state(sched, itid);
    if (table_get_text(&sched->states, row, STATE_STATE) == sched->runnable)
        row = sched->threads.items[itid].previous - 1;
    const char *letters = strings_get(&trace->strings, table_get_text(&sched->states, row, STATE_STATE));
    if (!letters || (strcmp(letters, "D") != 0 && strcmp(letters, "DK") != 0))
        return;
    table_set(&sched->states, row, STATE_STATE,
              trace_intern_format(trace, "%s-%s", letters, event->values[IO_WAIT] ? "IO" : "NIO"));
    row_id set = args_add_int(trace, NO_ROW, "iowait", event->values[IO_WAIT]);
    table_set(&sched->states, row, STATE_ARGSET, args_add_text(trace, set, "caller", (string_id)event->values[CALLER]));
}

static void on_new_task(void *state, const struct kernel_event *event)
{
    enum {
        PID,
        COMM,
        CLONE_FLAGS
    };
    struct trace *trace = ((struct sched *)state)->trace;
    int32_t tid = (int32_t)event->values[PID];
    int64_t parent_pid = table_get(&trace->tasks->processes, tasks_process_of(trace, event->itid), PROCESS_PID);
    int64_t pid = event->values[CLONE_FLAGS] & CLONE_THREAD ? MAX(parent_pid, 0) : tid;
    tasks_name_thread(trace, tasks_thread_born(trace, event->ts, tid, pid), (string_id)event->values[COMM]);
}

static void on_fork(void *state, const struct kernel_event *event)
{
    struct trace *trace = ((struct sched *)state)->trace;
    tasks_name_thread(trace, tasks_thread_born(trace, event->ts, (int32_t)event->values[1], 0),
                      (string_id)event->values[0]);
}

static void on_rename(void *state, const struct kernel_event *event)
{
    named_thread(state, event->values[1], event->values[0] ? event->values[0] : event->tid);
}

static void on_exit_task(void *state, const struct kernel_event *event)
{
    tasks_thread_exited(((struct sched *)state)->trace, event->ts,
                        named_thread(state, event->values[0], event->values[1]));
}

static void on_free(void *state, const struct kernel_event *event)
{
    struct trace *trace = ((struct sched *)state)->trace;
    tasks_thread_dead(trace, event->ts, tasks_find_thread(trace, (int32_t)event->values[1]));
}

extern const struct module sched_module;

void sched_end(struct trace *trace, int64_t ts)
{
    struct sched *sched = trace_module(trace, &sched_module);
    if (sched->breaks)
        health_note(trace, "switches",
                    "a context switch is missing in %" PRIu64 " place%s; the time there goes to the thread before",
                    sched->breaks, sched->breaks == 1 ? "" : "s");
    MAP_EACH(open, &sched->on_cpu)
        table_close(&sched->slices, (row_id)open->value - 1, SCHED_TS, ts);
    VEC_EACH(rows, &sched->threads)
        if (table_get(&sched->states, rows->open - 1, STATE_DUR) == NO_VALUE)
            table_close(&sched->states, rows->open - 1, STATE_TS, ts);
}

static void sched_init(void *state, struct trace *trace)
{
    struct sched *sched = state;
    sched->trace = trace;
    trace_add_table(trace, &sched->slices, &slice_spec);
    trace_add_table(trace, &sched->states, &state_spec);
    trace_add_table(trace, &sched->instants, &instant_spec);
    sched->running = trace_intern_string(trace, "Running");
    sched->runnable = trace_intern_string(trace, "R");
    sched->preempted = trace_intern_string(trace, "R+");
    sched->dead = trace_intern_string(trace, "X");
    sched->zombie = trace_intern_string(trace, "Z");
    sched->wakeup = trace_intern_string(trace, "sched_wakeup");
    sched->waking = trace_intern_string(trace, "sched_waking");
    sched->itid = trace_intern_string(trace, "itid");
}

static void sched_deinit(void *state)
{
    struct sched *sched = state;
    map_deinit(&sched->on_cpu);
    vec_deinit(&sched->threads);
}

const struct module sched_module = { sizeof(struct sched), sched_init, sched_deinit, views };

#define COMM_AND_PID                                                                                                   \
    { 1, "comm=", FIELD_TEXT },                                                                                        \
    {                                                                                                                  \
        2, " pid="                                                                                                     \
    }

static const struct event_kind kinds[] = {
    { "sched_switch",
      2417,
      on_switch,
      { { 1, "prev_comm=", FIELD_TEXT },
        { 2, " prev_pid=" },
        { 4, " prev_state=", FIELD_STATE },
        { 5, " next_comm=", FIELD_TEXT },
        { 6, " next_pid=" },
        { 7, " next_prio=" } } },
    { "sched_wakeup", 2420, on_wakeup, { COMM_AND_PID } },
    { "sched_wakeup_new", 2421, on_wakeup, { COMM_AND_PID } },
    { "sched_waking", 2422, on_waking, { COMM_AND_PID } },
    { "sched_blocked_reason",
      4002,
      on_blocked_reason,
      { { 1, "pid=" }, { 3, " iowait=" }, { 4, " caller=", FIELD_TEXT }, { 0, " delay=", .optional = true } } },
    { "sched_process_exec", 2405 },
    { "sched_process_exit", 2406, on_exit_task, { COMM_AND_PID } },
    { "sched_process_fork", 2407, on_fork, { { 3, " child_comm=", FIELD_TEXT }, { 4, " child_pid=" } } },
    { "sched_process_free", 2408, on_free, { COMM_AND_PID } },
    { "task_newtask",
      2700,
      on_new_task,
      { { 1, "pid=" }, { 2, " comm=", FIELD_TEXT }, { 3, " clone_flags=", FIELD_HEX } } },
    { "task_rename",
      2701,
      on_rename,
      { { 1, "pid=", .optional = true }, { 3, " newcomm=", FIELD_TEXT }, { 4, " oom_score_adj=" } } },
    { NULL },
};

const struct event_group sched_events = { &sched_module, kinds };
