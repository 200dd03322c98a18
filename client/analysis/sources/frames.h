// The table frame_slice, from the slices that OpenHarmony's applications and render service mark their frames with,
// and from the frame marks of sonde/trace.h.
#pragma once

#include "client/analysis/module.h"

struct frames;
extern const struct module frames_module;

// Show it each marker's slice, in time order. `slice` may be NO_ROW.
void frames_see_begin(struct frames *frames, int64_t ts, row_id itid, row_id slice, string_id name);
void frames_see_end(struct frames *frames, int64_t ts, row_id itid, row_id slice);

// A frame mark ends the `previous` frame, which may be NO_ROW, and begins the one that this gives.
row_id frames_mark(struct frames *frames, int64_t ts, row_id itid, row_id slice, row_id previous);
