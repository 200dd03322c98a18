// The table `callstack`: slices that nest on a thread, and async ones that belong to a process. Call in time order.
#pragma once

#include "client/analysis/trace.h"
#include "common/map.h"

enum {
    SLICE_TS = 1,
    SLICE_DUR,
    SLICE_CALLID,
    SLICE_CAT,
    SLICE_NAME,
    SLICE_DEPTH,
    SLICE_COOKIE,
    SLICE_COLOR_INDEX,
    SLICE_PARENT_ID,
    SLICE_ARGSET,
    SLICE_CHAIN_ID,
    SLICE_SPAN_ID,
    SLICE_PARENT_SPAN_ID,
    SLICE_FLAG,
    SLICE_TRACE_LEVEL,
    SLICE_TRACE_TAG,
    SLICE_CUSTOM_CATEGORY,
    SLICE_CUSTOM_ARGS,
    SLICE_CHILD_CALLID,
    SLICE_SELF_DUR,
};

enum {
    SLICE_MAX_DEPTH = 4096 // Deeper slices are counted in `stat` and left out.
};

struct slice_frame {
    row_id row;
    bool by_row;      // slices_end() passes over it.
    int64_t end;      // NO_VALUE while it is open.
    int64_t children; // Their time so far.
};

struct slice_stack {
    VEC(struct slice_frame) frames;
    size_t too_deep; // Open slices beyond the limit.
};

struct slices {
    struct table table;
    VEC(struct slice_stack) stacks; // By itid.
    struct map open_async;          // From a key to its oldest and newest open row.
    struct map older, newer;        // Between open rows with one key.
};

// Each gives the slice's row, for table_set(), or NO_ROW. An end without a begin is counted in `stat`.
row_id slices_begin(struct trace *trace, int64_t ts, row_id itid, string_id category, string_id name);
row_id slices_end(struct trace *trace, int64_t ts, row_id itid);

// A slice whose length is known. Among slices that start together, the longer must come first.
// `depth` settles the nesting of slices that only touch; -1 leaves that to the times.
row_id slices_complete(struct trace *trace, int64_t ts, int64_t dur, row_id itid, string_id category, string_id name,
                       int depth);

// For slices that share a thread with markers but have their own end events, as binder's do.
row_id slices_begin_own(struct trace *trace, int64_t ts, row_id itid, string_id category, string_id name);
void slices_end_own(struct trace *trace, int64_t ts, row_id itid, row_id row);

// For one of those whose end is lost: it stays unfinished, and nothing from `ts` on is inside it.
void slices_abandon(struct trace *trace, int64_t ts, row_id itid, row_id row);

// An end finds its begin by process, name and `id`.
struct async_key {
    row_id ipid;
    string_id name;
    int64_t id;
};

// `itid` is the thread that starts it. If several slices with one key are open, an end closes the oldest or the newest.
row_id slices_begin_async(struct trace *trace, int64_t ts, struct async_key key, row_id itid, string_id category);
row_id slices_end_async(struct trace *trace, int64_t ts, struct async_key key, bool newest);

// Gives a slice a set from args.h, or adds that to the one it has.
void slices_add_args(struct trace *trace, row_id row, row_id set);
