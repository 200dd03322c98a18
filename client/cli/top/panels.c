#include "client/cli/top/panels.h"

#include "client/cli/top/figures.h"
#include "client/cli/top/widgets.h"

enum {
    NARROWEST_BOXES = 72,
    LOWEST_BOXES = 19,
    LOWEST_LINES = 9,
    LOWEST_LINE = 4,

    CORE_GAP = 2,
    LOAD_WIDTH = 5,      // " 100%"
    FREQUENCY_WIDTH = 8, // " 2.40GHz"
    SHORTEST_METER = 5,
    LONGEST_METER = 24,
    RATE_WIDTH = 8, // "12.5M/s "
};

// Below this, a flow is noise, and must not fill its graph.
#define SMALLEST_SCALE (16.0 * KIB)

static struct units_text percent_text(double percent)
{
    return isnan(percent) ? figure_printf("-") : figure_printf("%.0f%%", percent);
}

static struct units_text rate_text(const struct history *history)
{
    double rate = history_at(history, 0);
    return isnan(rate) ? figure_printf("-") : figure_printf("%s/s", figure_size(MAX(rate, 0)).text);
}

static struct units_text share_text(uint64_t used, uint64_t total)
{
    if (!total)
        return figure_printf("none");
    return figure_printf("%s/%s", figure_size((double)used).text, figure_size((double)total).text);
}

// The cores, in the richest form that fits.

struct core_layout {
    int label, meter; // Widths.
    bool has_frequency;
    int columns, width; // No columns: each core is a single cell.
};

static struct core_layout lay_out_cores(const struct core_vec *cores, int room, int rows)
{
    struct core_layout layout = { .label = 1, .columns = howmany((int)cores->count, rows) };
    VEC_EACH(core, cores) {
        layout.label = MAX(layout.label, (int)strlen(figure_printf("%d", core->number).text));
        layout.has_frequency |= core->khz != 0;
    }
    int each = (room + CORE_GAP) / MAX(layout.columns, 1) - CORE_GAP;
    int text = layout.label + LOAD_WIDTH;
    layout.has_frequency &= each >= text + FREQUENCY_WIDTH;
    text += layout.has_frequency ? FREQUENCY_WIDTH : 0;
    layout.meter = each > text + SHORTEST_METER ? MIN(each - text - 1, LONGEST_METER) : 0;
    layout.width = layout.columns * (text + (layout.meter ? layout.meter + 1 : 0) + CORE_GAP) - CORE_GAP;
    if (each < text)
        return (struct core_layout){ .width = MIN(room, MAX(layout.columns, 32)) };
    return layout;
}

static void draw_core(struct pen *pen, const struct core *core, const struct core_layout *layout)
{
    pen_printf(pen, STYLE_FAINT, "%*d", layout->label, core->number);
    if (layout->meter) {
        pen->x++;
        widget_meter(pen, style_of_load(core->load), core->load, layout->meter);
    }
    pen_field(pen, layout->meter ? STYLE_PLAIN : style_of_load(core->load), percent_text(core->load).text, LOAD_WIDTH,
              true);
    if (layout->has_frequency) {
        struct units_text text =
            core->khz >= 1000000 ? figure_printf("%.2fGHz", core->khz / 1e6) : figure_printf("%uMHz", core->khz / 1000);
        pen_field(pen, STYLE_FAINT, core->khz ? text.text : "-", FREQUENCY_WIDTH, true);
    }
    pen->x += CORE_GAP;
}

// If even that is too much, a cell shows the busiest of several neighbours.
static void draw_core_cells(struct canvas *canvas, struct area area, const struct core_vec *cores)
{
    if (area.width <= 0)
        return;
    size_t group = howmany(cores->count, (size_t)(area.width * area.height));
    for (size_t first = 0; first < cores->count; first += group) {
        double load = 0;
        for (size_t i = first; i < MIN(first + group, cores->count); i++)
            if (cores->items[i].load > load)
                load = cores->items[i].load;
        int cell = (int)(first / group);
        struct pen pen = canvas_pen(canvas, area, cell / area.width);
        pen.x += cell % area.width;
        widget_level(&pen, style_of_load(load), load);
    }
}

static void draw_cpu(struct canvas *canvas, struct area area, const struct model *model)
{
    struct pen title;
    struct area inside = widget_box(canvas, area, "CPU", &title);
    double load = history_at(&model->cpu, 0);
    pen_printf(&title, STYLE_BOLD, "%s ", percent_text(load).text);
    if (!isnan(load))
        pen_printf(&title, STYLE_PLAIN, " user %s  system %s ", percent_text(model->cpu_user).text,
                   percent_text(model->cpu_system).text);
    const struct core_vec *cores = &model->cores;
    if (cores->count)
        widget_remark(title, figure_printf("%zu core%s", cores->count, cores->count == 1 ? "" : "s").text);

    struct core_layout layout = lay_out_cores(cores, inside.width * 3 / 4, inside.height);
    struct area graph = inside, list = inside;
    graph.width -= layout.width + CORE_GAP;
    list.x += graph.width + CORE_GAP;
    list.width = layout.width;
    widget_graph(canvas, graph, STYLE_GOOD, &model->cpu, 100);
    if (!layout.columns) {
        draw_core_cells(canvas, list, cores);
        return;
    }
    size_t rows = howmany(cores->count, (size_t)layout.columns);
    for (size_t row = 0; row < rows; row++) {
        struct pen pen = canvas_pen(canvas, list, (int)row);
        for (size_t i = row; i < cores->count; i += rows)
            draw_core(&pen, &cores->items[i], &layout);
    }
}

static void draw_share(struct pen pen, const char *label, uint64_t used, uint64_t total)
{
    enum {
        SHARE_WIDTH = 12
    };
    pen_printf(&pen, STYLE_FAINT, "%s ", label);
    if (total)
        widget_meter(&pen, STYLE_MEMORY, 100 * (double)used / (double)total, pen_room(&pen) - SHARE_WIDTH);
    pen_field(&pen, total ? STYLE_PLAIN : STYLE_FAINT, share_text(used, total).text, SHARE_WIDTH, total);
}

static void draw_memory(struct canvas *canvas, struct area area, const struct model *model)
{
    const struct memory *memory = &model->memory;
    struct pen title;
    struct area inside = widget_box(canvas, area, "Memory", &title);
    pen_printf(&title, STYLE_BOLD, "%s ", percent_text(history_at(&model->memory_used, 0)).text);
    if (!memory->total)
        return;
    widget_remark(title, figure_printf("cache %s", figure_size((double)memory->cache).text).text);
    draw_share(canvas_pen(canvas, inside, 0), "used", memory->used, memory->total);
    draw_share(canvas_pen(canvas, inside, 1), "swap", memory->swap_used, memory->swap_total);
    struct area graph = { inside.x, inside.y + 2, inside.width, inside.height - 2 };
    widget_graph(canvas, graph, STYLE_MEMORY, &model->memory_used, 100);
}

static double flow_peak(const struct flow *flow, int samples)
{
    size_t count = (size_t)MAX(samples, 0);
    return MAX(history_peak(&flow->in, count), history_peak(&flow->out, count));
}

static void draw_flow(struct canvas *canvas, struct area area, const struct flow *flow, const char *const names[3])
{
    struct pen title;
    struct area inside = widget_box(canvas, area, names[0], &title);
    widget_remark(title, flow->busiest);
    double peak = flow_peak(flow, inside.width - RATE_WIDTH);
    if (peak > 0)
        widget_remark((struct pen){ canvas, area.x + 1, area.y + area.height - 1, title.end },
                      figure_printf("peak %s/s", figure_size(peak).text).text);
    for (int out = 0; out <= 1; out++) {
        const struct history *history = out ? &flow->out : &flow->in;
        struct area half = { inside.x, inside.y + out * inside.height / 2, inside.width, inside.height / 2 };
        struct pen label = canvas_pen(canvas, half, half.height - 2), rate = canvas_pen(canvas, half, half.height - 1);
        pen_text(&label, out ? STYLE_OUT : STYLE_IN, names[1 + out]);
        pen_text(&rate, STYLE_BOLD, rate_text(history).text);
        half.x += RATE_WIDTH;
        half.width -= RATE_WIDTH;
        widget_graph(canvas, half, out ? STYLE_OUT : STYLE_IN, history, MAX(peak, SMALLEST_SCALE));
    }
}

static int draw_boxes(struct canvas *canvas, struct area area, const struct model *model)
{
    int lower = area.height >= 46 ? 8 : 6;
    int wanted = MAX(howmany((int)MIN(model->cores.count, 1024), MAX(area.width / 40, 1)), area.height / 7);
    int upper = 2 + MAX(MIN(wanted, area.height * 11 / 20 - lower - 2), 2);
    draw_cpu(canvas, (struct area){ area.x, area.y, area.width, upper }, model);

    int each = area.width * 8 / 25;
    struct area box = { area.x, area.y + upper, area.width - 2 * each, lower };
    draw_memory(canvas, box, model);
    box.x += box.width;
    box.width = each;
    draw_flow(canvas, box, &model->disk, (const char *[]){ "Disk", "read", "write" });
    box.x += each;
    draw_flow(canvas, box, &model->network, (const char *[]){ "Network", "in", "out" });
    return upper + lower;
}

// For small windows.

static void draw_spark(struct pen *pen, enum style style, const struct history *history, int width, double scale)
{
    widget_graph(pen->canvas, (struct area){ pen->x, pen->y, width, 1 }, style, history, scale);
    pen->x += MAX(width, 0);
}

static void draw_flow_line(struct pen pen, const struct flow *flow, const char *const names[3])
{
    pen_field(&pen, STYLE_ACCENT, names[0], 5, false);
    int spark = (pen_room(&pen) - 1) / 2 - RATE_WIDTH - 4;
    for (int out = 0; out <= 1; out++, pen.x++) {
        const struct history *history = out ? &flow->out : &flow->in;
        pen_printf(&pen, out ? STYLE_OUT : STYLE_IN, "%-*s ", spark < 0 ? 0 : 3, names[1 + out]);
        pen_printf(&pen, STYLE_BOLD, "%-*s", spark < 0 ? 0 : RATE_WIDTH, rate_text(history).text);
        draw_spark(&pen, out ? STYLE_OUT : STYLE_IN, history, spark, MAX(flow_peak(flow, spark), SMALLEST_SCALE));
    }
}

static void draw_percent(struct pen *pen, const char *name, const struct history *history)
{
    pen_field(pen, STYLE_ACCENT, name, 5, false);
    pen_printf(pen, STYLE_BOLD, "%-5s", percent_text(history_at(history, 0)).text);
}

static int draw_lines(struct canvas *canvas, struct area area, const struct model *model)
{
    struct pen pen = canvas_pen(canvas, area, 0);
    draw_percent(&pen, "CPU", &model->cpu);
    int cells = (int)MIN(model->cores.count, (size_t)pen_room(&pen) / 2);
    draw_spark(&pen, STYLE_GOOD, &model->cpu, pen_room(&pen) - cells - 1, 100);
    draw_core_cells(canvas, (struct area){ pen.x + 1, pen.y, cells, 1 }, &model->cores);

    const struct memory *memory = &model->memory;
    pen = canvas_pen(canvas, area, 1);
    draw_percent(&pen, "Mem", &model->memory_used);
    if (memory->total)
        pen_printf(&pen, STYLE_PLAIN, "%s ", share_text(memory->used, memory->total).text);
    if (memory->swap_total)
        pen_printf(&pen, STYLE_FAINT, "swap %s ", figure_size((double)memory->swap_used).text);
    draw_spark(&pen, STYLE_MEMORY, &model->memory_used, pen_room(&pen), 100);

    draw_flow_line(canvas_pen(canvas, area, 2), &model->disk, (const char *[]){ "Disk", "rd", "wr" });
    draw_flow_line(canvas_pen(canvas, area, 3), &model->network, (const char *[]){ "Net", "in", "out" });
    return 4;
}

int panels_draw(struct canvas *canvas, struct area area, const struct model *model)
{
    if (area.height >= LOWEST_BOXES && area.width >= NARROWEST_BOXES)
        return draw_boxes(canvas, area, model);
    if (area.height >= LOWEST_LINES)
        return draw_lines(canvas, area, model);
    if (area.height < LOWEST_LINE)
        return 0;
    struct pen pen = canvas_pen(canvas, area, 0);
    draw_percent(&pen, "CPU", &model->cpu);
    draw_percent(&pen, "Mem", &model->memory_used);
    return 1;
}
