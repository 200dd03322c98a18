#include "client/analysis/sources/frame_series.h"

#include "client/analysis/sources/frames.h"
#include "client/analysis/track/tasks.h"

enum {
    HISTORY = 31,
    LEAST_HISTORY = 5,
};

// A program that runs unthrottled is not late for a frame that no display could have shown.
#define LEAST_BUDGET ((int64_t)NS_PER_S / 240)

struct series {
    bool is_numbered; // Which plugin it listens to: the first that spoke.
    row_id open;
    uint64_t number, ended;
    int64_t recent[HISTORY];
};

struct frame_series {
    VEC(struct series) all;
    struct map indexes; // From an ipid and a name, plus one.
    int64_t budget;
};

extern const struct module frame_series_module;

static const char views[] =
    "CREATE VIEW frames AS SELECT f.id, f.ts, f.dur, f.series, f.frame_no, f.flag = 1 AS late, f.budget, f.swap_dur,"
    " f.itid, t.tid, t.name AS thread, f.ipid, p.pid, p.name AS process FROM frame_slice f"
    " LEFT JOIN thread t ON t.id = f.itid LEFT JOIN process p ON p.id = f.ipid WHERE f.type = 0 AND f.flag IS NOT 2;";

static int compare_times(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static int64_t inferred_budget(const struct series *series)
{
    size_t count = (size_t)MIN(series->ended, HISTORY);
    if (count < LEAST_HISTORY)
        return NO_VALUE;
    int64_t sorted[HISTORY];
    memcpy(sorted, series->recent, sizeof sorted);
    qsort(sorted, count, sizeof *sorted, compare_times);
    return MAX(sorted[count / 2], LEAST_BUDGET);
}

static void end_frame(struct table *table, struct series *series, int64_t budget, const struct frame_boundary *boundary)
{
    int64_t dur = table_close(table, series->open, FRAME_TS, boundary->ts);
    if (!budget)
        budget = inferred_budget(series);
    bool is_late = budget != NO_VALUE && (double)dur > FRAME_LATE_FACTOR * (double)budget;
    table_set(table, series->open, FRAME_FLAG, is_late ? FLAG_LATE : FLAG_ON_TIME);
    table_set(table, series->open, FRAME_BUDGET, budget);
    table_set(table, series->open, FRAME_SWAP_DUR, boundary->swap_dur);
    series->recent[series->ended++ % HISTORY] = dur;
}

static struct series *find_series(struct trace *trace, struct frame_series *state,
                                  const struct frame_boundary *boundary)
{
    uint64_t key = (uint64_t)tasks_process_of(trace, boundary->itid) << 32 | boundary->series;
    uint64_t *index = map_slot(&state->indexes, key);
    if (index && !*index && vec_push(&state->all, (struct series){ boundary->number != 0, NO_ROW }))
        *index = state->all.count;
    trace->failed |= !index || !*index;
    return index && *index ? &state->all.items[*index - 1] : NULL;
}

void frame_series_add(struct trace *trace, struct frame_boundary boundary)
{
    struct frame_series *state = trace_module(trace, &frame_series_module);
    struct frames *frames = trace_module(trace, &frames_module);
    struct table *table = frames_table(frames);
    struct series *series = find_series(trace, state, &boundary);
    if (!series)
        return;
    if (series->is_numbered != (boundary.number != 0)) {
        if (boundary.slice != NO_ROW)
            table_set(table, series->open, FRAME_CALLSTACK_ID, boundary.slice);
        return;
    }
    uint64_t number = series->is_numbered ? boundary.number : series->number + 1;
    if (table_has(table, series->open) && number == series->number + 1) {
        end_frame(table, series, state->budget, &boundary);
    } else {
        table_close(table, series->open, FRAME_TS, boundary.ts);
        table_set(table, series->open, FRAME_FLAG, FLAG_INVALID);
    }
    series->number = number;
    series->open = frames_open_row(frames, boundary.ts, boundary.itid, boundary.slice);
    table_set(table, series->open, FRAME_NO, (int64_t)MIN(number, INT64_MAX));
    table_set(table, series->open, FRAME_SERIES, boundary.series);
}

void frame_series_set_budget(struct trace *trace, int64_t budget)
{
    ((struct frame_series *)trace_module(trace, &frame_series_module))->budget = budget;
}

static void frame_series_deinit(void *state)
{
    struct frame_series *series = state;
    vec_deinit(&series->all);
    map_deinit(&series->indexes);
}

const struct module frame_series_module = { sizeof(struct frame_series), NULL, frame_series_deinit, views };
