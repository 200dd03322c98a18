#include "client/analysis/track/slices.h"

#include "client/analysis/module.h"
#include "client/analysis/track/args.h"
#include "client/analysis/track/tasks.h"

// Slices of one name get one of SmartPerf's twenty colours.
static int64_t color_index(const struct table *table, row_id row)
{
    struct bytes name = strings_bytes(&table->trace->strings, table_get_text(table, row, SLICE_NAME));
    uint32_t sum = 0;
    for (size_t i = 0; i < name.size; i++)
        sum = sum * 31 + name.data[i];
    return sum % 20;
}

DEFINE_TABLE(callstack_spec, "callstack", { "id", COLUMN_ROW }, { "ts", COLUMN_START }, { "dur", COLUMN_DURATION },
             { "callid" }, { "cat", COLUMN_TEXT }, { "name", COLUMN_TEXT }, { "depth" }, { "cookie" },
             { "colorIndex", .compute = color_index }, { "parent_id" }, { "argsetid" }, { "chainId", COLUMN_TEXT },
             { "spanId", COLUMN_TEXT }, { "parentSpanId", COLUMN_TEXT }, { "flag", COLUMN_TEXT },
             { "trace_level", COLUMN_TEXT }, { "trace_tag", COLUMN_TEXT }, { "custom_category", COLUMN_TEXT },
             { "custom_args", COLUMN_TEXT }, { "child_callid" }, { "self_dur" });

static const char views[] =
    "CREATE VIEW slices AS SELECT c.id, c.ts, c.dur, c.self_dur, c.name, c.cat AS category, c.depth,"
    " iif(c.cookie IS NULL, c.parent_id, NULL) AS parent_id, c.cookie, t.itid, t.tid, t.name AS thread, t.ipid, p.pid,"
    " p.name AS process, c.argsetid AS argset"
    " FROM callstack c JOIN thread t ON t.id = c.callid LEFT JOIN process p ON p.id = t.ipid;";

static struct slice_frame *top_of(struct slice_stack *stack)
{
    return stack->frames.count ? &stack->frames.items[stack->frames.count - 1] : NULL;
}

// Leaves the finished slices that the next one is not inside of.
static void leave_finished(struct slice_stack *stack, int64_t ts, int depth)
{
    for (const struct slice_frame *top; (top = top_of(stack)) && top->end != NO_VALUE; stack->frames.count--)
        if (depth < 0 ? top->end > ts : top->end >= ts && stack->frames.count <= (size_t)depth)
            break;
}

static void set_self_time(struct table *table, const struct slice_frame *frame)
{
    int64_t duration = table_get(table, frame->row, SLICE_DUR);
    if (duration != NO_VALUE)
        table_set(table, frame->row, SLICE_SELF_DUR, MAX(duration - frame->children, 0));
}

static void close_frame(struct table *table, struct slice_stack *stack, struct slice_frame *frame, int64_t end)
{
    int64_t duration = table_close(table, frame->row, SLICE_TS, end);
    frame->end = end;
    set_self_time(table, frame);
    if (frame == stack->frames.items)
        return;
    struct slice_frame *parent = frame - 1;
    if (parent->end != NO_VALUE && parent->end < end)
        duration = MAX(duration - (end - parent->end), 0);
    parent->children += MIN(duration, TIME_LIMIT - parent->children);
    if (parent->end != NO_VALUE)
        set_self_time(table, parent);
}

static struct slice_frame *push(struct trace *trace, struct slice_stack *stack, int64_t ts, row_id itid,
                                string_id category, string_id name)
{
    if (stack->frames.count >= SLICE_MAX_DEPTH) {
        health_count_one(trace, "slices", "a slice that nests too deep", TALLY_INVALID_DATA);
        return NULL;
    }
    row_id parent = top_of(stack) ? top_of(stack)->row : NO_ROW;
    row_id row = TABLE_ADD(&trace->slices->table, ts, NO_VALUE, itid, category, name, (int64_t)stack->frames.count,
                           NO_VALUE, row_cell(parent));
    tasks_count_slice(trace, itid);
    if (vec_push(&stack->frames, (struct slice_frame){ .row = row, .end = NO_VALUE }))
        return top_of(stack);
    trace->failed = true;
    return NULL;
}

static row_id begin(struct trace *trace, int64_t ts, row_id itid, string_id category, string_id name, bool by_row)
{
    struct slice_stack *stack = TRACE_SLOT(trace, &trace->slices->stacks, itid);
    if (!stack)
        return NO_ROW;
    leave_finished(stack, ts, -1);
    struct slice_frame *frame = push(trace, stack, ts, itid, category, name);
    if (!frame) {
        stack->too_deep += !by_row;
        return NO_ROW;
    }
    frame->by_row = by_row;
    return frame->row;
}

row_id slices_begin(struct trace *trace, int64_t ts, row_id itid, string_id category, string_id name)
{
    return begin(trace, ts, itid, category, name, false);
}

row_id slices_begin_own(struct trace *trace, int64_t ts, row_id itid, string_id category, string_id name)
{
    return begin(trace, ts, itid, category, name, true);
}

row_id slices_end(struct trace *trace, int64_t ts, row_id itid)
{
    struct slice_stack *stack = TRACE_SLOT(trace, &trace->slices->stacks, itid);
    if (stack && stack->too_deep) {
        stack->too_deep--;
        return NO_ROW;
    }
    for (size_t i = stack ? stack->frames.count : 0; i--;) {
        struct slice_frame *frame = &stack->frames.items[i];
        if (frame->end == NO_VALUE && !frame->by_row) {
            close_frame(&trace->slices->table, stack, frame, ts);
            // What is still open above it lost its end, and must not become the parent of all that follows.
            stack->frames.count = i;
            return frame->row;
        }
    }
    health_count_one(trace, "slices", "an end without a begin", TALLY_NOT_MATCH);
    return NO_ROW;
}

void slices_end_own(struct trace *trace, int64_t ts, row_id itid, row_id row)
{
    struct slice_stack *stack = row == NO_ROW ? NULL : TRACE_SLOT(trace, &trace->slices->stacks, itid);
    for (size_t i = stack ? stack->frames.count : 0; i--;) {
        if (stack->frames.items[i].row == row) {
            close_frame(&trace->slices->table, stack, &stack->frames.items[i], ts);
            return;
        }
    }
    table_set(&trace->slices->table, row, SLICE_SELF_DUR, table_close(&trace->slices->table, row, SLICE_TS, ts));
}

void slices_abandon(struct trace *trace, int64_t ts, row_id itid, row_id row)
{
    struct slice_stack *stack = TRACE_SLOT(trace, &trace->slices->stacks, itid);
    for (size_t i = stack ? stack->frames.count : 0; i--;) {
        if (stack->frames.items[i].row == row) {
            stack->frames.items[i].end = ts;
            return;
        }
    }
}

row_id slices_complete(struct trace *trace, int64_t ts, int64_t dur, row_id itid, string_id category, string_id name,
                       int depth)
{
    struct slice_stack *stack = TRACE_SLOT(trace, &trace->slices->stacks, itid);
    if (!stack)
        return NO_ROW;
    leave_finished(stack, ts, depth);
    struct slice_frame *frame = push(trace, stack, ts, itid, category, name);
    if (!frame)
        return NO_ROW;
    int64_t end = MIN(ts + MIN(dur, TIME_LIMIT), TIME_LIMIT);
    close_frame(&trace->slices->table, stack, frame, end);
    trace_cover(trace, end);
    return frame->row;
}

static uint64_t hash_of(struct async_key key)
{
    return hash_u64((uint64_t)key.ipid << 32 | key.name) ^ (uint64_t)key.id;
}

static uint64_t pack_ends(row_id oldest, row_id newest)
{
    return (uint64_t)oldest << 32 | newest;
}

row_id slices_begin_async(struct trace *trace, int64_t ts, struct async_key key, row_id itid, string_id category)
{
    struct slices *slices = trace->slices;
    row_id main_thread = tasks_main_thread(trace, key.ipid);
    row_id row = TABLE_ADD(&slices->table, ts, NO_VALUE, row_cell(main_thread), category, key.name, 0,
                           MAX(key.id, NO_VALUE + 1), row_cell(itid));
    table_set(&slices->table, row, SLICE_CHILD_CALLID, row_cell(itid));
    tasks_count_slice(trace, main_thread);
    uint64_t *ends = map_find(&slices->open_async, hash_of(key));
    if (ends) {
        trace->failed |= !map_put(&slices->newer, (row_id)*ends, row) || !map_put(&slices->older, row, (row_id)*ends);
        *ends = pack_ends((row_id)(*ends >> 32), row);
    } else {
        trace->failed |= !map_put(&slices->open_async, hash_of(key), pack_ends(row, row));
    }
    return row;
}

// Takes `row` off its end of a list of two or more, and gives its neighbour.
static row_id unlink_row(struct map *inward, struct map *outward, row_id row)
{
    const uint64_t *link = map_find(inward, row);
    row_id neighbour = link ? (row_id)*link : NO_ROW;
    map_remove(inward, row);
    map_remove(outward, neighbour);
    return neighbour;
}

row_id slices_end_async(struct trace *trace, int64_t ts, struct async_key key, bool newest)
{
    struct slices *slices = trace->slices;
    uint64_t *ends = map_find(&slices->open_async, hash_of(key));
    if (!ends) {
        health_count_one(trace, "slices", "an async end without a begin", TALLY_NOT_MATCH);
        return NO_ROW;
    }
    row_id first = (row_id)(*ends >> 32), last = (row_id)*ends, row = newest ? last : first;
    if (first == last)
        map_remove(&slices->open_async, hash_of(key));
    else if (newest)
        *ends = pack_ends(first, unlink_row(&slices->older, &slices->newer, last));
    else
        *ends = pack_ends(unlink_row(&slices->newer, &slices->older, first), last);
    table_set(&slices->table, row, SLICE_SELF_DUR, table_close(&slices->table, row, SLICE_TS, ts));
    return row;
}

void slices_add_args(struct trace *trace, row_id row, row_id set)
{
    struct table *table = &trace->slices->table;
    if (set != NO_ROW)
        table_set(table, row, SLICE_ARGSET, args_merge(trace, table_get_row(table, row, SLICE_ARGSET), set));
}

static void slices_init(void *state, struct trace *trace)
{
    trace->slices = state;
    trace_add_table(trace, &trace->slices->table, &callstack_spec);
}

static void slices_deinit(void *state)
{
    struct slices *slices = state;
    VEC_EACH(stack, &slices->stacks)
        vec_deinit(&stack->frames);
    vec_deinit(&slices->stacks);
    map_deinit(&slices->open_async);
    map_deinit(&slices->older);
    map_deinit(&slices->newer);
}

const struct module slices_module = { sizeof(struct slices), slices_init, slices_deinit, views };
