#include "client/analysis/sources/frames.h"

#include "client/analysis/input/scan.h"
#include "client/analysis/track/tasks.h"

enum {
    TYPE_ACTUAL,
    TYPE_EXPECTED,
    TYPES,
    LANES = 8
};

struct frame {
    bool open, drawn, renders, out_of_step;
    row_id actual, expected;
    row_id slice, inner_slice; // The end of either ends the frame.
    row_id gpu_slice;
};

struct frame_thread {
    struct frame now, on_gpu;
    int64_t lane_ends[TYPES][LANES];
};

struct frames {
    struct trace *trace;
    struct table table;
    VEC(struct frame_thread) threads; // By itid.
    struct map sent;                  // From an application's tid and number to its frame's two rows.
    struct map on_gpu;                // From an async slice to the itid whose frame waits for it.
};

// `ts` and `dur` lead, as in every table of spans; SmartPerf has `dur` further right.
DEFINE_TABLE(frame_spec, "frame_slice", { "id", COLUMN_ROW }, { "ts", COLUMN_START }, { "dur", COLUMN_DURATION },
             { "vsync" }, { "ipid" }, { "itid" }, { "callstack_id" }, { "src", COLUMN_TEXT }, { "dst" }, { "type" },
             { "type_desc", COLUMN_TEXT }, { "flag" }, { "depth" }, { "frame_no" }, { "series", COLUMN_TEXT },
             { "budget" }, { "swap_dur" });

struct sighting {
    int64_t ts;
    row_id itid, slice;
    struct bytes details; // The name, behind its first word.
    struct frame_thread *thread;
};

// 0 if it is missing.
static int64_t number_after(struct bytes text, const char *label)
{
    struct bytes before;
    int64_t value = 0;
    if (scan_until(&text, label, &before)) {
        text = bytes_trimmed(text);
        scan_integer(&text, 10, &value);
    }
    return value;
}

// Takes the next "[tid,number]".
static bool next_transaction(struct bytes *text, uint64_t *ret_key, int64_t *ret_number)
{
    int64_t tid;
    for (struct bytes before; scan_until(text, "[", &before);) {
        if (!scan_integer(text, 10, &tid) || !scan_literal(text, ","))
            continue;
        scan_literal(text, " ");
        if (scan_integer(text, 10, ret_number)) {
            *ret_key = (uint64_t)tid << 32 | (uint32_t)*ret_number;
            return true;
        }
    }
    return false;
}

static row_id add_row(struct frames *frames, const struct sighting *seen, int type, int64_t ts, int64_t vsync)
{
    return TABLE_ADD(&frames->table, ts, NO_VALUE, vsync, row_cell(tasks_process_of(frames->trace, seen->itid)),
                     row_cell(seen->itid), row_cell(seen->slice), 0, NO_VALUE, type,
                     trace_intern_string(frames->trace, type == TYPE_ACTUAL ? "actural" : "expect"));
}

static void close_row(struct frames *frames, struct frame_thread *thread, int type, row_id row, int64_t end)
{
    int64_t *lane_ends = thread->lane_ends[type], lane = 0;
    while (lane < LANES - 1 && lane_ends[lane] > table_get(&frames->table, row, FRAME_TS))
        lane++;
    lane_ends[lane] = end;
    table_close(&frames->table, row, FRAME_TS, end);
    table_set(&frames->table, row, FRAME_DEPTH, lane);
}

static int64_t end_of(const struct frames *frames, row_id row)
{
    return table_has(&frames->table, row)
               ? table_get(&frames->table, row, FRAME_TS) + table_get(&frames->table, row, FRAME_DUR)
               : NO_VALUE;
}

static void end_frame(struct frames *frames, struct frame_thread *thread, struct frame *frame, int64_t ts)
{
    int64_t deadline = end_of(frames, frame->expected);
    int flag = !frame->drawn                           ? FLAG_INVALID
               : deadline != NO_VALUE && ts > deadline ? FLAG_LATE
               : frame->out_of_step                    ? FLAG_OUT_OF_STEP
                                                       : FLAG_ON_TIME;
    close_row(frames, thread, TYPE_ACTUAL, frame->actual, ts);
    table_set(&frames->table, frame->actual, FRAME_FLAG, flag);
    if (flag == FLAG_INVALID)
        table_set(&frames->table, frame->expected, FRAME_FLAG, flag);
    frame->open = false;
}

static void open_frame(struct frames *frames, const struct sighting *seen, int64_t vsync)
{
    seen->thread->now = (struct frame){ .open = true,
                                        .actual = add_row(frames, seen, TYPE_ACTUAL, seen->ts, vsync),
                                        .expected = NO_ROW,
                                        .slice = seen->slice,
                                        .inner_slice = NO_ROW,
                                        .gpu_slice = NO_ROW };
}

static void on_vsync(struct frames *frames, const struct sighting *seen)
{
    int64_t start = number_after(seen->details, "now:"), end = number_after(seen->details, "expectedEnd:");
    int64_t vsync = number_after(seen->details, "vsyncId:");
    if (start <= 0 || end <= 0 || !vsync)
        return;
    open_frame(frames, seen, vsync);
    row_id expected =
        add_row(frames, seen, TYPE_EXPECTED, trace_time(frames->trace, CLOCK_MONOTONIC, (uint64_t)start), vsync);
    close_row(frames, seen->thread, TYPE_EXPECTED, expected, trace_time(frames->trace, CLOCK_MONOTONIC, (uint64_t)end));
    seen->thread->now.expected = expected;
}

static void on_vsync_event(struct frames *frames, const struct sighting *seen)
{
    if (seen->thread->now.open)
        seen->thread->now.inner_slice = seen->slice;
    else if (table_get(&frames->trace->tasks->threads, seen->itid, THREAD_IS_MAIN) != 1)
        open_frame(frames, seen, NO_VALUE);
}

static void on_ui_task(struct frames *frames, const struct sighting *seen)
{
    if (seen->thread->now.expected == NO_ROW)
        table_set(&frames->table, seen->thread->now.actual, FRAME_VSYNC,
                  nonzero_cell(number_after(seen->details, "vsyncID:")));
}

static void on_send(struct frames *frames, const struct sighting *seen)
{
    struct frame *frame = &seen->thread->now;
    struct bytes text = seen->details, before;
    uint64_t key;
    int64_t number;
    if (!scan_until(&text, "transactionFlag:", &before) || !next_transaction(&text, &key, &number))
        return;
    frame->drawn = true;
    table_set(&frames->table, frame->actual, FRAME_NO, number);
    frames->trace->failed |= !map_put(&frames->sent, key, (uint64_t)frame->actual << 32 | frame->expected);
}

static void on_compose(struct frames *frames, const struct sighting *seen)
{
    seen->thread->now.drawn = seen->thread->now.renders = true;
}

static void link_rows(struct frames *frames, row_id application, row_id render)
{
    if (application == NO_ROW || render == NO_ROW)
        return;
    const char *others = strings_get(&frames->trace->strings, table_get_text(&frames->table, render, FRAME_SRC));
    table_set(&frames->table, application, FRAME_DST, render);
    table_set(
        &frames->table, render, FRAME_SRC,
        trace_intern_format(frames->trace, "%s%s%u", others ? others : "", others ? "," : "", (unsigned)application));
}

static void on_commands(struct frames *frames, const struct sighting *seen)
{
    struct frame *frame = &seen->thread->now;
    struct bytes text = seen->details;
    uint64_t key;
    for (int64_t number; next_transaction(&text, &key, &number); map_remove(&frames->sent, key)) {
        const uint64_t *rows = map_find(&frames->sent, key);
        if (!rows)
            continue;
        link_rows(frames, (row_id)(*rows >> 32), frame->actual);
        link_rows(frames, (row_id)*rows, frame->expected);
        int64_t handed = end_of(frames, (row_id)*rows), taken = table_get(&frames->table, frame->expected, FRAME_TS);
        frame->out_of_step |= handed != NO_VALUE && taken != NO_VALUE && llabs(taken - handed) >= (int64_t)NS_PER_MS;
    }
}

static void on_queued(struct frames *frames, const struct sighting *seen)
{
    if (!seen->thread->now.renders)
        return;
    seen->thread->now.gpu_slice = seen->slice;
    frames->trace->failed |= !map_put(&frames->on_gpu, seen->slice, seen->itid);
}

static const struct {
    const char *word;
    void (*handle)(struct frames *frames, const struct sighting *seen);
    bool opens;
} markers[] = {
    { "ReceiveVsync", on_vsync, true },
    { "OnVsyncEvent", on_vsync_event, true },
    { "UIVsyncTask", on_ui_task },
    { "MarshRSTransactionData", on_send },
    { "RSMainThread::DoComposition", on_compose },
    { "RSMainThread::ProcessCommandUni", on_commands },
    { "M: Frame queued", on_queued },
};

void frames_see_begin(struct frames *frames, int64_t ts, row_id itid, row_id slice, string_id name)
{
    struct sighting seen = { ts, itid, slice, strings_bytes(&frames->trace->strings, name) };
    if (slice == NO_ROW || !scan_literal(&seen.details, "H:"))
        return;
    for (size_t i = 0; i < COUNT_OF(markers); i++) {
        if (seen.details.data[0] != (uint8_t)markers[i].word[0] || !scan_literal(&seen.details, markers[i].word))
            continue;
        seen.thread = TRACE_SLOT(frames->trace, &frames->threads, itid);
        bool whole_word = !seen.details.size || strchr(" [|", seen.details.data[0]);
        if (whole_word && seen.thread && (markers[i].opens || seen.thread->now.open))
            markers[i].handle(frames, &seen);
        return;
    }
}

static void end_on_gpu(struct frames *frames, struct frame_thread *thread, int64_t ts, row_id slice)
{
    map_remove(&frames->on_gpu, slice);
    if (thread->on_gpu.open && thread->on_gpu.gpu_slice == slice)
        end_frame(frames, thread, &thread->on_gpu, ts);
    else if (thread->now.gpu_slice == slice)
        thread->now.gpu_slice = NO_ROW;
}

void frames_see_end(struct frames *frames, int64_t ts, row_id itid, row_id slice)
{
    const uint64_t *waiting = map_find(&frames->on_gpu, slice);
    if (waiting) {
        end_on_gpu(frames, &frames->threads.items[*waiting], ts, slice);
        return;
    }
    struct frame_thread *thread = itid < frames->threads.count ? &frames->threads.items[itid] : NULL;
    if (!thread || !thread->now.open || slice == NO_ROW ||
        (slice != thread->now.slice && slice != thread->now.inner_slice))
        return;
    if (thread->now.gpu_slice == NO_ROW) {
        end_frame(frames, thread, &thread->now, ts);
        return;
    }
    // One frame at a time waits for the GPU; an older one has been overtaken.
    if (thread->on_gpu.open)
        end_frame(frames, thread, &thread->on_gpu, ts);
    thread->on_gpu = thread->now;
    thread->now.open = false;
}

row_id frames_open_row(struct frames *frames, int64_t ts, row_id itid, row_id slice)
{
    row_id row = add_row(frames, &(struct sighting){ ts, itid, slice }, TYPE_ACTUAL, ts, NO_VALUE);
    table_set(&frames->table, row, FRAME_DEPTH, 0);
    return row;
}

struct table *frames_table(struct frames *frames)
{
    return &frames->table;
}

static void frames_init(void *state, struct trace *trace)
{
    struct frames *frames = state;
    frames->trace = trace;
    trace_add_table(trace, &frames->table, &frame_spec);
}

static void frames_deinit(void *state)
{
    struct frames *frames = state;
    vec_deinit(&frames->threads);
    map_deinit(&frames->sent);
    map_deinit(&frames->on_gpu);
}

const struct module frames_module = { sizeof(struct frames), frames_init, frames_deinit };
