// The table frame_slice, from the slices that OpenHarmony's applications and render service mark their frames with.
// frame_series.h adds the frames of other programs.
#pragma once

#include "client/analysis/module.h"

enum {
    FRAME_TS = 1,
    FRAME_DUR,
    FRAME_VSYNC,
    FRAME_CALLSTACK_ID = 6,
    FRAME_SRC,
    FRAME_DST,
    FRAME_FLAG = 11,
    FRAME_DEPTH,
    FRAME_NO,
    FRAME_SERIES,
    FRAME_BUDGET,
    FRAME_SWAP_DUR,
};

enum {
    FLAG_ON_TIME,
    FLAG_LATE,
    FLAG_INVALID,
    FLAG_OUT_OF_STEP
};

struct frames;
extern const struct module frames_module;

// Show it each marker's slice, in time order. `slice` may be NO_ROW.
void frames_see_begin(struct frames *frames, int64_t ts, row_id itid, row_id slice, string_id name);
void frames_see_end(struct frames *frames, int64_t ts, row_id itid, row_id slice);

// Adds an actual frame that has no end yet. `itid` and `slice` may be NO_ROW.
row_id frames_open_row(struct frames *frames, int64_t ts, row_id itid, row_id slice);
struct table *frames_table(struct frames *frames);
