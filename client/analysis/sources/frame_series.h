// Rows of frame_slice that last from one mark, swap or vblank to the next, and whether each was late.
#pragma once

#include "client/analysis/module.h"

// A frame is late when it takes half as long again as its budget: with vsync, it has then missed a refresh.
#define FRAME_LATE_FACTOR 1.5

// One frame ends, and the next begins.
struct frame_boundary {
    int64_t ts;
    row_id itid; // NO_ROW for a display.
    string_id series;
    row_id slice;     // The mark's instant, which only sections-plugin has; else NO_ROW.
    uint64_t number;  // As hidump-plugin counts; else 0.
    int64_t swap_dur; // Of the frame that ends; else NO_VALUE.
};

// Call it in time order. A mark that both plugins have recorded counts once.
void frame_series_add(struct trace *trace, struct frame_boundary boundary);

// From now on budgets are this, and not inferred.
void frame_series_set_budget(struct trace *trace, int64_t budget);
