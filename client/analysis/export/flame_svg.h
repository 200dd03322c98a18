// A flame graph as one SVG file. It is complete as a picture; its script (flamegraph.js) adds zoom and search.
#pragma once

#include "common/buf.h"

#define FLAME_MIN_SHARE 0.00005 // Narrower frames are not worth drawing.

struct flame_frame {
    const char *name, *details;
    double start, share; // Of the whole width.
    unsigned depth;
    uint32_t colour; // 0xRRGGBB
};

// `depth` is that of the deepest frame.
void flame_svg_begin(struct buf *out, const char *title, const char *subtitle, unsigned depth);

// Parents come before their children, and siblings from left to right.
void flame_svg_frame(struct buf *out, const struct flame_frame *frame);
void flame_svg_end(struct buf *out);

// A colour with so many percent of white.
uint32_t flame_lighten(uint32_t colour, unsigned percent);
