#include "client/analysis/sources/timing/timeline.h"

#include "client/analysis/sources/frame_series.h"
#include "client/analysis/track/args.h"
#include "client/analysis/track/counters.h"
#include "client/analysis/track/slices.h"
#include "client/analysis/track/tasks.h"
#include "proto/timing.pb-c.h"

#define TYPE(name) PB__TIMING_BATCH__TYPE__##name

enum {
    HIT_TS = 1
};

DEFINE_TABLE(hit_spec, "watch_hit", { "id", COLUMN_ROW }, { "ts", COLUMN_START }, { "dur", COLUMN_DURATION },
             { "itid" }, { "ipid" }, { "name", COLUMN_TEXT }, { "value" }, { "writer", COLUMN_TEXT }, { "frame_id" },
             { "reading", COLUMN_TEXT });

static const char *const reading_names[] = {
    [PB__TIMING_BATCH__READING__EXACT] = "exact",
    [PB__TIMING_BATCH__READING__LATER] = "later",
    [PB__TIMING_BATCH__READING__UNREAD] = "unread",
    [PB__TIMING_BATCH__READING__INITIAL] = "initial",
};

// An event with all that its handler needs.
struct moment {
    struct trace *trace;
    struct timing_source *source;
    struct timing_track *track;
    int64_t ts;
    row_id itid;
    struct timing_event event;
};

static row_id process_of(const struct moment *now)
{
    return tasks_process_of(now->trace, now->itid);
}

// The row that came last under this event's process and name.
static uint64_t *last_row(const struct moment *now, struct map *rows)
{
    uint64_t key = (uint64_t)process_of(now) << 32 | now->event.name;
    if (!map_find(rows, key))
        now->trace->failed |= !map_put(rows, key, NO_ROW);
    return map_find(rows, key);
}

static void adopt(const struct moment *now, row_id slice)
{
    now->track->latest = slice;
    if (now->event.detail)
        table_set(&now->trace->slices->table, slice, SLICE_CUSTOM_CATEGORY, now->event.detail);
}

static void on_begin(const struct moment *now)
{
    adopt(now, slices_begin_own(now->trace, now->ts, now->itid, now->source->category, now->event.name));
    now->trace->failed |= !vec_push(&now->track->open, now->track->latest);
}

static void on_end(const struct moment *now)
{
    struct timing_track *track = now->track;
    if (track->open.count)
        slices_end_own(now->trace, now->ts, now->itid, track->open.items[--track->open.count]);
    else
        health_count_one(now->trace, "slices", "an end without a begin", TALLY_NOT_MATCH);
}

static void on_gap(const struct moment *now)
{
    struct timing_track *track = now->track;
    while (track->open.count)
        slices_abandon(now->trace, now->ts, now->itid, track->open.items[--track->open.count]);
    track->latest = NO_ROW;
}

static void add_instant(const struct moment *now, string_id category)
{
    adopt(now, slices_complete(now->trace, now->ts, 0, now->itid, category, now->event.name, -1));
}

static void on_instant(const struct moment *now)
{
    add_instant(now, now->source->timeline->instant);
}

static void on_frame(const struct moment *now)
{
    add_instant(now, now->source->timeline->frame);
    frame_series_add(now->trace, (struct frame_boundary){ now->ts, now->itid, now->event.name, now->track->latest,
                                                          .swap_dur = NO_VALUE });
}

static void on_async(const struct moment *now)
{
    struct async_key key = { process_of(now), now->event.name, now->event.value };
    if (now->event.type == TYPE(ASYNC_BEGIN))
        adopt(now, slices_begin_async(now->trace, now->ts, key, now->itid, now->source->category));
    else
        now->track->latest = slices_end_async(now->trace, now->ts, key, false);
}

static void on_counter(const struct moment *now)
{
    row_id counter = counters_find(now->trace, COUNTER_PROCESS, process_of(now), now->event.name);
    if (now->event.type == TYPE(REAL_COUNTER))
        counters_add_real(now->trace, counter, now->ts, real_of_cell(now->event.value));
    else
        counters_add(now->trace, counter, now->ts, now->event.value);
}

static void on_argument(const struct moment *now)
{
    const struct timing_event *event = &now->event;
    enum arg_type type = event->type == TYPE(ARGUMENT)        ? ARG_TYPE_INT
                         : event->type == TYPE(REAL_ARGUMENT) ? ARG_TYPE_REAL
                                                              : ARG_TYPE_TEXT;
    if (now->track->latest != NO_ROW)
        slices_add_args(now->trace, now->track->latest, args_add(now->trace, NO_ROW, event->name, type, event->value));
}

static void on_write(const struct moment *now)
{
    struct timeline *timeline = now->source->timeline;
    const struct timing_event *event = &now->event;
    bool has_value = event->reading != PB__TIMING_BATCH__READING__UNREAD;
    uint64_t *last = last_row(now, &timeline->last_hits);
    if (!last)
        return;
    table_close(&timeline->watch_hits, (row_id)*last, HIT_TS, now->ts);
    *last = TABLE_ADD(&timeline->watch_hits, now->ts, NO_VALUE, now->itid, row_cell(process_of(now)), event->name,
                      has_value ? event->value : NO_VALUE,
                      event->detail == NO_ROW ? 0 : stacks_function_of(now->trace, event->detail)->name,
                      row_cell(event->detail), trace_intern_string(now->trace, reading_names[event->reading]));
    if (has_value)
        on_counter(now);
}

static void (*const handlers[])(const struct moment *now) = {
    [TIMING_BEGIN] = on_begin,
    [TIMING_END] = on_end,
    [TIMING_GAP] = on_gap,
    [TYPE(INSTANT)] = on_instant,
    [TYPE(ASYNC_BEGIN)] = on_async,
    [TYPE(ASYNC_END)] = on_async,
    [TYPE(COUNTER)] = on_counter,
    [TYPE(REAL_COUNTER)] = on_counter,
    [TYPE(FRAME)] = on_frame,
    [TYPE(ARGUMENT)] = on_argument,
    [TYPE(REAL_ARGUMENT)] = on_argument,
    [TYPE(TEXT_ARGUMENT)] = on_argument,
    [TYPE(WRITE)] = on_write,
};

static struct timing_track *track_of(struct timing_source *source, row_id itid)
{
    struct trace *trace = source->timeline->trace;
    while (UNLIKELY(itid >= source->tracks.count) && itid != NO_ROW && !trace->failed)
        trace->failed = !vec_push(&source->tracks, (struct timing_track){ .latest = NO_ROW });
    return itid < source->tracks.count ? &source->tracks.items[itid] : NULL;
}

static void on_event(void *context, int64_t ts, struct bytes event)
{
    struct moment now = { .source = context, .ts = ts };
    if (event.size == sizeof now.event)
        memcpy(&now.event, event.data, sizeof now.event);
    else
        memcpy(&now.event, event.data, offsetof(struct timing_event, detail));
    now.trace = now.source->timeline->trace;
    now.itid = stack_ids_itid(&now.source->ids, now.trace, now.event.thread);
    now.track = track_of(now.source, now.itid);
    if (now.track)
        handlers[now.event.type](&now);
}

void timing_source_init(struct timing_source *source, struct timeline *timeline, const char *category)
{
    *source = (struct timing_source){ timeline, { on_event, source }, trace_intern_string(timeline->trace, category) };
}

void timing_source_deinit(struct timing_source *source)
{
    stack_ids_deinit(&source->ids);
    VEC_EACH(track, &source->tracks)
        vec_deinit(&track->open);
    vec_deinit(&source->tracks);
}

void timeline_init(struct timeline *timeline, struct trace *trace)
{
    timeline->trace = trace;
    timeline->instant = trace_intern_string(trace, CATEGORY_INSTANT);
    timeline->frame = trace_intern_string(trace, CATEGORY_FRAME);
    trace_add_table(trace, &timeline->watch_hits, &hit_spec);
}

void timeline_deinit(struct timeline *timeline)
{
    map_deinit(&timeline->last_hits);
}
