// A grid of character cells that becomes one frame of ANSI text. Whatever is drawn is clipped, and is made harmless.
#pragma once

#include "common/buf.h"
#include "common/error.h"
#include "common/vec.h"

enum style {
    STYLE_PLAIN,
    STYLE_FAINT,
    STYLE_BOLD,
    STYLE_ACCENT,
    STYLE_GOOD,
    STYLE_WARNING,
    STYLE_BAD,
    STYLE_MEMORY,
    STYLE_IN,
    STYLE_OUT,
    STYLE_SELECTED,
    STYLE_COUNT
};

struct cell {
    char text[11]; // One character with its combining marks. Empty for the right half of a wide one.
    uint8_t style;
};

struct canvas {
    bool has_unicode, has_colour; // With Unicode, LC_CTYPE must be a UTF-8 locale.
    int width, height;
    VEC(struct cell) cells;
    struct buf scratch;
};

struct area {
    int x, y, width, height;
};

// Writes along one row, up to the column before `end`.
struct pen {
    struct canvas *canvas;
    int x, y, end;
};

void canvas_deinit(struct canvas *canvas);

// Makes it blank, at this size.
struct sonde_error *canvas_reset(struct canvas *canvas, int width, int height);

// Appends what paints the whole window.
void canvas_render(const struct canvas *canvas, struct buf *out);

// The columns that pen_text() would take.
int canvas_measure(struct canvas *canvas, const char *text);

static inline const char *canvas_glyph(const struct canvas *canvas, const char *unicode, const char *ascii)
{
    return canvas->has_unicode ? unicode : ascii;
}

static inline struct pen canvas_pen(struct canvas *canvas, struct area area, int row)
{
    bool is_inside = row >= 0 && row < area.height;
    return (struct pen){ canvas, area.x, area.y + row, is_inside ? area.x + area.width : area.x };
}

static inline int pen_room(const struct pen *pen)
{
    return MAX(pen->end - pen->x, 0);
}

void pen_text(struct pen *pen, enum style style, const char *text);
void pen_printf(struct pen *pen, enum style style, const char *format, ...) PRINTF_LIKE(3);
void pen_repeat(struct pen *pen, enum style style, const char *text, int count);

// Takes exactly `width` columns: it pads, or cuts and marks the cut.
void pen_field(struct pen *pen, enum style style, const char *text, int width, bool to_the_right);
