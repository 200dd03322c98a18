// The differential flame graph, for the SVG and for the viewer.
#pragma once

#include "client/analysis/diff/diff.h"

// A frame is as wide as its mean over both sides, so that what has gone shows as well as what is new.
struct diff_frame {
    uint32_t item;
    unsigned depth;
    double start, share;
    double heat; // From -1 for much better to 1 for much worse; 0 within the noise.
};

VEC_TYPE(diff_frames, struct diff_frame)

// Parents come before their children, and siblings in the order of their names. Empty for a section without stacks.
struct sonde_error *diff_lay_out(const struct diff *diff, const struct diff_section *section, struct diff_frames *ret);

const char *diff_frame_name(const struct diff *diff, const struct diff_section *section,
                            const struct diff_frame *frame);
void diff_frame_append_details(const struct diff_section *section, const struct diff_frame *frame, struct buf *out);
