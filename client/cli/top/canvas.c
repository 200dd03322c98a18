#include "client/cli/top/canvas.h"

#include <wchar.h>

#include "common/text.h"

// Only the terminal's own palette, so that light and dark themes both work.
static const struct {
    const char *colour, *plain;
} styles[STYLE_COUNT] = {
    [STYLE_PLAIN] = { "", "" },         [STYLE_FAINT] = { ";2", ";2" },       [STYLE_BOLD] = { ";1", ";1" },
    [STYLE_ACCENT] = { ";1;36", ";1" }, [STYLE_GOOD] = { ";32", "" },         [STYLE_WARNING] = { ";33", "" },
    [STYLE_BAD] = { ";31", ";1" },      [STYLE_MEMORY] = { ";34", "" },       [STYLE_IN] = { ";36", "" },
    [STYLE_OUT] = { ";35", "" },        [STYLE_SELECTED] = { ";7;36", ";7" },
};

struct glyph {
    struct bytes text;
    int width;
};

void canvas_deinit(struct canvas *canvas)
{
    vec_deinit(&canvas->cells);
    buf_deinit(&canvas->scratch);
}

struct sonde_error *canvas_reset(struct canvas *canvas, int width, int height)
{
    size_t count = (size_t)width * (size_t)height;
    canvas->cells.count = 0;
    canvas->width = canvas->height = 0;
    if (!vec_reserve(&canvas->cells, count))
        return sonde_error_no_memory();
    while (canvas->cells.count < count)
        canvas->cells.items[canvas->cells.count++] = (struct cell){ " " };
    canvas->width = width;
    canvas->height = height;
    return NULL;
}

void canvas_render(const struct canvas *canvas, struct buf *out)
{
    for (int y = 0; y < canvas->height; y++) {
        const struct cell *row = &canvas->cells.items[(size_t)y * (size_t)canvas->width];
        int end = canvas->width;
        while (end && row[end - 1].style != STYLE_SELECTED && strcmp(row[end - 1].text, " ") == 0)
            end--;
        buf_printf(out, "\033[%dH", y + 1);
        uint8_t style = STYLE_PLAIN;
        for (int x = 0; x < end; x++) {
            if (row[x].style != style) {
                style = row[x].style;
                buf_printf(out, "\033[0%sm", canvas->has_colour ? styles[style].colour : styles[style].plain);
            }
            buf_append_string(out, row[x].text);
        }
        // In a full row the cursor stays on the last cell, which erasing would take away.
        buf_append_string(out, end < canvas->width ? "\033[0m\033[K" : "\033[0m");
    }
}

static struct bytes printable(struct canvas *canvas, const char *text)
{
    buf_clear(&canvas->scratch);
    text_append_printable(&canvas->scratch, text, strlen(text));
    return buf_bytes(&canvas->scratch);
}

// Terminals disagree on the width of what these join or restyle.
static bool shapes_emoji(uint32_t c)
{
    return c == 0x200d || (c >= 0xfe00 && c <= 0xfe0f);
}

static struct glyph next_glyph(const struct canvas *canvas, struct bytes *rest)
{
    uint32_t c = UINT32_MAX;
    size_t size = text_decode_utf8(rest->data, rest->size, &c);
    struct glyph glyph = { { rest->data, MAX(size, 1) },
                           c < 0x80              ? 1
                           : canvas->has_unicode ? wcwidth((wchar_t)c)
                                                 : -1 };
    rest->data += glyph.text.size;
    rest->size -= glyph.text.size;
    if (shapes_emoji(c))
        return (struct glyph){ bytes_of_string(""), 0 };
    return glyph.width < 0 ? (struct glyph){ bytes_of_string("?"), 1 } : glyph;
}

int canvas_measure(struct canvas *canvas, const char *text)
{
    int width = 0;
    for (struct bytes rest = printable(canvas, text); rest.size;)
        width += next_glyph(canvas, &rest).width;
    return width;
}

static void cell_append(struct cell *cell, struct bytes text)
{
    size_t used = strlen(cell->text);
    if (used + text.size < sizeof cell->text) {
        memcpy(cell->text + used, text.data, text.size);
        cell->text[used + text.size] = '\0';
    }
}

static struct cell *put_glyph(const struct pen *pen, enum style style, struct glyph glyph)
{
    struct canvas *canvas = pen->canvas;
    int after = pen->x + glyph.width;
    if (pen->x < 0 || after > MIN(pen->end, canvas->width) || pen->y < 0 || pen->y >= canvas->height)
        return NULL;
    struct cell *row = &canvas->cells.items[(size_t)pen->y * (size_t)canvas->width];
    // Half of a wide character cannot stay.
    if (pen->x && !row[pen->x].text[0])
        strcpy(row[pen->x - 1].text, " ");
    if (after < canvas->width && !row[after].text[0])
        strcpy(row[after].text, " ");
    for (int x = pen->x; x < after; x++)
        row[x] = (struct cell){ .style = (uint8_t)style };
    cell_append(&row[pen->x], glyph.text);
    return &row[pen->x];
}

void pen_text(struct pen *pen, enum style style, const char *text)
{
    struct cell *last = NULL;
    for (struct bytes rest = printable(pen->canvas, text); rest.size && pen->x <= pen->end;) {
        struct glyph glyph = next_glyph(pen->canvas, &rest);
        if (glyph.width)
            last = put_glyph(pen, style, glyph);
        else if (last)
            cell_append(last, glyph.text);
        pen->x += glyph.width;
    }
}

void pen_printf(struct pen *pen, enum style style, const char *format, ...)
{
    SCOPED(buf) text = { 0 };
    va_list args;
    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    pen_text(pen, style, buf_string(&text));
}

void pen_repeat(struct pen *pen, enum style style, const char *text, int count)
{
    for (int i = 0; i < count; i++)
        pen_text(pen, style, text);
}

void pen_field(struct pen *pen, enum style style, const char *text, int width, bool to_the_right)
{
    width = MIN(width, pen_room(pen));
    int spare = width - canvas_measure(pen->canvas, text);
    struct pen field = { pen->canvas, pen->x, pen->y, pen->x + width };
    pen_repeat(pen, style, " ", width);
    if (spare < 0 && width > 1) {
        field.end--;
        struct pen mark = { pen->canvas, field.end, pen->y, field.end + 1 };
        pen_text(&mark, style, canvas_glyph(pen->canvas, "…", "~"));
    } else if (to_the_right) {
        field.x += MAX(spare, 0);
    }
    pen_text(&field, style, text);
}
