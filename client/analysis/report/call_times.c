#include "client/analysis/report/call_times.h"

#include "client/analysis/sources/ftrace/sched.h"
#include "client/analysis/sources/timing/timeline.h"
#include "client/analysis/track/slices.h"

// A time off the CPU.
struct absence {
    int64_t start, end;
    int64_t before; // The sum of the earlier ones.
};

struct open_slice {
    row_id row;
    uint32_t path;
    int64_t active_since, end; // NO_VALUE if unknown.
    bool is_chosen;
};

struct thread_walk {
    VEC(struct absence) absences;
    VEC(struct open_slice) stack;
};

struct walk {
    struct call_times *times;
    const struct selection *selection;
    const struct table *slices;
    VEC(struct thread_walk) threads; // By itid.
};

static void walk_deinit(struct walk *walk)
{
    VEC_EACH(thread, &walk->threads) {
        vec_deinit(&thread->absences);
        vec_deinit(&thread->stack);
    }
    vec_deinit(&walk->threads);
}

void call_times_deinit(struct call_times *times)
{
    vec_deinit(&times->functions);
    vec_deinit(&times->paths);
    map_deinit(&times->by_name);
    map_deinit(&times->by_path);
}

static bool read_absences(struct walk *walk)
{
    const struct trace *trace = walk->selection->trace;
    const struct table *states = trace_table(trace, "thread_state");
    string_id running = strings_find(&trace->strings, bytes_of_string("Running"));
    for (row_id row = 0; row < states->count; row++) {
        row_id itid = table_get_row(states, row, STATE_ITID);
        if (itid >= walk->threads.count || table_get_text(states, row, STATE_STATE) == running)
            continue;
        struct thread_walk *thread = &walk->threads.items[itid];
        int64_t start = table_get(states, row, STATE_TS), dur = table_get(states, row, STATE_DUR), before = 0;
        if (thread->absences.count) {
            const struct absence *last = &thread->absences.items[thread->absences.count - 1];
            before = last->before + last->end - last->start;
        }
        if (dur != NO_VALUE && !vec_push(&thread->absences, (struct absence){ start, start + dur, before }))
            return false;
    }
    return true;
}

static int64_t absent_until(const struct thread_walk *thread, int64_t ts)
{
    size_t low = 0;
    for (size_t high = thread->absences.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (thread->absences.items[middle].start < ts)
            low = middle + 1;
        else
            high = middle;
    }
    const struct absence *last = low ? &thread->absences.items[low - 1] : NULL;
    return last ? last->before + MIN(ts, last->end) - last->start : 0;
}

static int64_t add_capped(int64_t a, int64_t b)
{
    return b > INT64_MAX - a ? INT64_MAX : a + b;
}

static void series_add(struct series *series, int64_t ts, int64_t length)
{
    if (!series->count++)
        *series = (struct series){ 1, 0, length, length, ts, ts };
    series->total = add_capped(series->total, length);
    series->min = MIN(series->min, length);
    series->max = MAX(series->max, length);
    series->first = MIN(series->first, ts);
    series->last = MAX(series->last, ts);
}

static void end_stretch(struct walk *walk, const struct open_slice *slice, int64_t end)
{
    struct call_times *times = walk->times;
    if (slice->is_chosen && slice->active_since != NO_VALUE && end != NO_VALUE && end > slice->active_since)
        series_add(&times->functions.items[times->paths.items[slice->path].function].active, slice->active_since,
                   end - slice->active_since);
}

static void close_down_to(struct walk *walk, struct thread_walk *thread, row_id parent)
{
    for (; thread->stack.count && thread->stack.items[thread->stack.count - 1].row != parent; thread->stack.count--) {
        const struct open_slice *top = &thread->stack.items[thread->stack.count - 1];
        end_stretch(walk, top, top->end);
    }
}

static bool find_path(struct call_times *times, uint32_t caller, string_id name, uint32_t *ret)
{
    uint64_t *path = map_slot(&times->by_path, (uint64_t)caller << 32 | name);
    if (path && !*path) {
        uint64_t *function = map_slot(&times->by_name, name);
        if (!function || (!*function && !vec_push(&times->functions, (struct call_sum){ name })))
            return false;
        *function = *function ? *function : times->functions.count;
        struct call_sum sum = { name, caller, (uint32_t)*function - 1 };
        for (uint32_t outer = caller; outer && !sum.is_recursive; outer = times->paths.items[outer - 1].caller)
            sum.is_recursive = times->paths.items[outer - 1].name == name;
        if (!vec_push(&times->paths, sum))
            return false;
        *path = times->paths.count;
    }
    *ret = path ? (uint32_t)*path - 1 : 0;
    return path;
}

static void count_call(struct call_sum *sum, int64_t ts, const int64_t *lengths, bool is_recursive)
{
    sum->unfinished += !lengths;
    for (size_t metric = 0; lengths && metric < CALL_METRICS; metric++) {
        series_add(&sum->calls[metric], ts, lengths[metric]);
        if (metric == CALL_SELF || !is_recursive)
            sum->totals[metric] = add_capped(sum->totals[metric], lengths[metric]);
    }
}

static bool add_slice(struct walk *walk, row_id row, row_id itid)
{
    const struct selection *selection = walk->selection;
    struct call_times *times = walk->times;
    struct thread_walk *thread = &walk->threads.items[itid];
    int64_t ts = table_get(walk->slices, row, SLICE_TS), dur = table_get(walk->slices, row, SLICE_DUR);
    struct open_slice slice = { row, 0, ts, dur == NO_VALUE ? NO_VALUE : ts + dur,
                                ts >= selection->from && ts < selection->to };
    close_down_to(walk, thread, table_get_row(walk->slices, row, SLICE_PARENT_ID));
    struct open_slice *caller = thread->stack.count ? &thread->stack.items[thread->stack.count - 1] : NULL;
    if (caller) {
        end_stretch(walk, caller, ts);
        caller->active_since = slice.end;
    }
    if (!find_path(times, caller ? caller->path + 1 : 0, table_get_text(walk->slices, row, SLICE_NAME), &slice.path) ||
        !vec_push(&thread->stack, slice))
        return false;
    if (!slice.is_chosen)
        return true;
    int64_t lengths[CALL_METRICS] = { dur, MAX(table_get(walk->slices, row, SLICE_SELF_DUR), 0) };
    if (dur != NO_VALUE)
        lengths[CALL_NET] = MAX(dur - (absent_until(thread, slice.end) - absent_until(thread, ts)), 0);
    struct call_sum *path = &times->paths.items[slice.path];
    count_call(path, ts, dur == NO_VALUE ? NULL : lengths, false);
    count_call(&times->functions.items[path->function], ts, dur == NO_VALUE ? NULL : lengths, path->is_recursive);
    return true;
}

struct sonde_error *call_times_add(struct call_times *times, const struct selection *selection)
{
    const struct trace *trace = selection->trace;
    SCOPED(walk) walk = { times, selection, &trace->slices->table };
    string_id instant = strings_find(&trace->strings, bytes_of_string(CATEGORY_INSTANT));
    string_id frame = strings_find(&trace->strings, bytes_of_string(CATEGORY_FRAME));
    bool has_room = true;
    for (size_t count = trace_table(trace, "thread")->count; has_room && count; count--)
        has_room = vec_add(&walk.threads);
    has_room = has_room && read_absences(&walk);
    for (row_id row = 0; has_room && row < walk.slices->count; row++) {
        row_id itid = table_get_row(walk.slices, row, SLICE_CALLID);
        string_id category = table_get_text(walk.slices, row, SLICE_CAT);
        bool is_moment =
            category && (category == instant || category == frame) && !table_get(walk.slices, row, SLICE_DUR);
        if (itid < walk.threads.count && !is_moment && table_get(walk.slices, row, SLICE_COOKIE) == NO_VALUE &&
            selection_has_thread(selection, itid))
            has_room = add_slice(&walk, row, itid);
    }
    VEC_EACH(thread, &walk.threads)
        close_down_to(&walk, thread, NO_ROW);
    return has_room ? NULL : sonde_error_no_memory();
}
