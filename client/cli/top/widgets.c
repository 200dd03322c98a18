#include "client/cli/top/widgets.h"

enum {
    EIGHTHS = 8
};

enum style style_of_load(double percent)
{
    return percent >= 85 ? STYLE_BAD : percent >= 60 ? STYLE_WARNING : STYLE_GOOD;
}

static void draw_edge(struct pen pen, const char *left, const char *middle, const char *right)
{
    pen_text(&pen, STYLE_FAINT, left);
    pen_repeat(&pen, STYLE_FAINT, middle, pen_room(&pen) - 1);
    pen_text(&pen, STYLE_FAINT, right);
}

struct area widget_box(struct canvas *canvas, struct area area, const char *name, struct pen *title)
{
    static const char *const edges[2][3][3] = {
        { { "+", "-", "+" }, { "|", " ", "|" }, { "+", "-", "+" } },
        { { "╭", "─", "╮" }, { "│", " ", "│" }, { "╰", "─", "╯" } },
    };
    for (int row = 0; row < area.height; row++) {
        const char *const *edge = edges[canvas->has_unicode][!row ? 0 : row < area.height - 1 ? 1 : 2];
        draw_edge(canvas_pen(canvas, area, row), edge[0], edge[1], edge[2]);
    }
    *title = (struct pen){ canvas, area.x + 1, area.y, area.x + area.width - 1 };
    pen_printf(title, STYLE_ACCENT, " %s ", name);
    return (struct area){ area.x + 2, area.y + 1, MAX(area.width - 4, 0), MAX(area.height - 2, 0) };
}

void widget_remark(struct pen pen, const char *text)
{
    int width = canvas_measure(pen.canvas, text) + 2;
    if (!*text || width > pen_room(&pen))
        return;
    pen.x = pen.end - width;
    pen_printf(&pen, STYLE_FAINT, " %s ", text);
}

// How many of `steps` a share fills. Anything above nothing shows.
static int filled(double share, int steps)
{
    return share > 0 && steps > 0 ? MAX((int)(MIN(share, 1) * steps + 0.5), 1) : 0;
}

void widget_meter(struct pen *pen, enum style style, double percent, int width)
{
    int full = filled(percent / 100, width);
    pen_repeat(pen, style, canvas_glyph(pen->canvas, "■", "|"), full);
    pen_repeat(pen, STYLE_FAINT, canvas_glyph(pen->canvas, "·", "."), width - full);
}

static void put_eighths(struct pen *pen, enum style style, int eighths)
{
    static const char *const blocks[2][EIGHTHS + 1] = {
        { " ", "_", ".", ".", ":", ":", "=", "#", "#" },
        { " ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" },
    };
    pen_text(pen, style, blocks[pen->canvas->has_unicode][MAX(MIN(eighths, EIGHTHS), 0)]);
}

void widget_level(struct pen *pen, enum style style, double percent)
{
    int eighths = filled(percent / 100, EIGHTHS);
    put_eighths(pen, eighths ? style : STYLE_FAINT, MAX(eighths, 1));
}

void widget_graph(struct canvas *canvas, struct area area, enum style style, const struct history *history,
                  double scale)
{
    for (int level = 0; level < area.height; level++) {
        struct pen pen = canvas_pen(canvas, area, area.height - 1 - level);
        for (int age = area.width - 1; age >= 0; age--) {
            double value = history_at(history, (size_t)age);
            int eighths = filled(value / scale, area.height * EIGHTHS) - level * EIGHTHS;
            if (!level && isnan(value))
                pen_text(&pen, STYLE_FAINT, canvas_glyph(canvas, "·", " "));
            else if (!level && !eighths)
                put_eighths(&pen, STYLE_FAINT, 1);
            else
                put_eighths(&pen, style == STYLE_GOOD ? style_of_load(value) : style, eighths);
        }
    }
}

void widget_paragraph(struct canvas *canvas, struct area area, enum style style, const char *text)
{
    SCOPED(buf) word = { 0 };
    int row = 0;
    struct pen pen = canvas_pen(canvas, area, row);
    for (; *text && row < area.height; text += strspn(text, " ")) {
        buf_clear(&word);
        buf_append(&word, text, strcspn(text, " "));
        text += strcspn(text, " ");
        if (pen.x > area.x && canvas_measure(canvas, buf_string(&word)) > pen_room(&pen))
            pen = canvas_pen(canvas, area, ++row);
        pen_printf(&pen, style, "%s ", buf_string(&word));
    }
}
