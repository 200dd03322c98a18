#include "client/cli/top/frame.h"

#include "client/cli/top/panels.h"
#include "client/cli/top/table.h"
#include "client/cli/top/widgets.h"

struct hint {
    const char *keys, *effect; // NULL ends a list.
};

static const struct hint help[] = {
    { "Up Down", "move; also k j" },
    { "PgUp PgDn", "move by a page" },
    { "Home End", "first, last; also g G" },
    { "Enter", "threads, and back" },
    { "/", "filter: name, pid, user" },
    { "Esc", "clear filter, go back" },
    { "Space", "pause" },
    { "f", "list fills the window" },
    { "Left Right", "sort by next column" },
    { "c m t", "by CPU, memory, time" },
    { "p n u", "by pid, name, user" },
    { "i o", "by disk reads, writes" },
    { "r", "reverse the order" },
    { "Ctrl-L", "redraw" },
    { "? h F1", "this help" },
    { "q", "quit" },
};

// Gives the column where it starts.
static int draw_link(struct pen pen, const struct feed *feed)
{
    struct feed_status status = feed_status(feed);
    SCOPED(buf) state = { 0 };
    SCOPED(buf) figures = { 0 };
    enum style style = status.state == LINK_DOWN ? STYLE_BAD : STYLE_WARNING;
    buf_append_string(&state, canvas_glyph(pen.canvas, "● ", "* "));
    if (status.state != LINK_LIVE) {
        buf_printf(&state, "%s %us", status.state == LINK_DOWN ? "link down" : "no data",
                   (unsigned)(status.silence / NS_PER_S));
    } else {
        buf_append_string(&state, feed->paused ? "paused" : "live");
        style = feed->paused ? STYLE_WARNING : STYLE_GOOD;
    }
    if (pen.end >= 56 && status.state == LINK_LIVE)
        buf_printf(&figures, "  delay %s", status.delay.text);
    if (pen.end >= 56 || status.lost)
        buf_printf(&figures, "  lost %s", units_count(status.lost).text);
    if (pen.end >= 72 && status.redials)
        buf_printf(&figures, "  redials %u", status.redials);
    int start = pen.x = MAX(pen_room(&pen) - canvas_measure(pen.canvas, buf_string(&state)) - (int)figures.size, 0);
    pen_text(&pen, style, buf_string(&state));
    pen_text(&pen, status.lost ? STYLE_WARNING : STYLE_FAINT, buf_string(&figures));
    return start;
}

static void put_if_it_fits(struct pen *pen, const char *label, const char *text)
{
    if (*text && 2 + (int)strlen(label) + canvas_measure(pen->canvas, text) <= pen_room(pen))
        pen_printf(pen, STYLE_FAINT, "  %s%s", label, text);
}

static void draw_header(struct pen pen, const struct feed *feed)
{
    pen.end = draw_link(pen, feed) - 1;
    const Pb__DeviceDescription *device = feed->header ? feed->header->device : NULL;
    if (pen.end >= 30)
        pen_text(&pen, STYLE_ACCENT, "sonde top  ");
    if (!device)
        return;
    pen_field(&pen, STYLE_BOLD, device->hostname, canvas_measure(pen.canvas, device->hostname), false);
    if (feed->model.times[MODEL_CPU])
        put_if_it_fits(&pen, "up ", figure_uptime(feed->model.times[MODEL_CPU]).text);
    put_if_it_fits(&pen, "", device->machine);
    put_if_it_fits(&pen, "Linux ", device->kernel);
    put_if_it_fits(&pen, "", device->cpu_model);
}

static void draw_hints(struct pen *pen, const struct hint *hints)
{
    for (; hints->keys && (int)(strlen(hints->keys) + strlen(hints->effect)) < pen_room(pen); hints++) {
        pen_text(pen, STYLE_ACCENT, hints->keys);
        pen_printf(pen, STYLE_FAINT, " %s  ", hints->effect);
    }
}

static void draw_footer(struct pen pen, struct view *view)
{
    if (view->is_typing) {
        pen_text(&pen, STYLE_ACCENT, "Filter: ");
        pen_text(&pen, STYLE_BOLD, view->listing->filter);
        pen_text(&pen, STYLE_SELECTED, " ");
        pen.x += 2;
        draw_hints(&pen, (const struct hint[]){ { "Enter", "keep" }, { "Esc", "clear" }, { 0 } });
    } else if (view->note.size) {
        pen_field(&pen, STYLE_WARNING, buf_string(&view->note), pen_room(&pen), false);
    } else {
        const struct hint hints[] = {
            { "?", "help" },
            { "q", "quit" },
            view->listing->of_threads ? (struct hint){ "Esc", "back" } : (struct hint){ "Enter", "threads" },
            { "/", "filter" },
            { "< >", "sort" },
            { "r", "reverse" },
            { "Space", view->feed->paused ? "resume" : "pause" },
            { "f", view->hides_panels ? "panels" : "full list" },
            { 0 },
        };
        draw_hints(&pen, hints);
    }
}

static void draw_help(struct canvas *canvas)
{
    enum {
        KEYS_WIDTH = 11,
        ENTRY_WIDTH = 36
    };
    int across = canvas->width >= 2 * ENTRY_WIDTH + 4 ? 2 : 1, down = howmany((int)COUNT_OF(help), across);
    int width = MIN(across * ENTRY_WIDTH + 4, canvas->width), height = MIN(down + 2, canvas->height);
    struct area box = { (canvas->width - width) / 2, (canvas->height - height) / 2, width, height };
    struct pen title;
    struct area inside = widget_box(canvas, box, "Keys", &title);
    widget_remark(title, "any key closes");
    for (int i = 0; i < (int)COUNT_OF(help); i++) {
        struct pen pen = canvas_pen(canvas, inside, i % down);
        pen.x += i / down * ENTRY_WIDTH;
        pen_field(&pen, STYLE_ACCENT, help[i].keys, KEYS_WIDTH, false);
        pen_text(&pen, STYLE_PLAIN, help[i].effect);
    }
}

void frame_draw(struct canvas *canvas, struct view *view)
{
    struct area rest = { 0, 0, canvas->width, canvas->height };
    if (rest.height >= 5 || view->is_typing) {
        draw_footer(canvas_pen(canvas, rest, rest.height - 1), view);
        rest.height--;
    }
    if (rest.height >= 2) {
        draw_header(canvas_pen(canvas, rest, 0), view->feed);
        rest.y++;
        rest.height--;
    }
    int taken = view->hides_panels ? 0 : panels_draw(canvas, rest, &view->feed->model);
    rest.y += taken;
    rest.height -= taken;
    table_draw(canvas, rest, view);
    if (view->shows_help)
        draw_help(canvas);
}
