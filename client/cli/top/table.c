#include "client/cli/top/table.h"

#include "client/cli/top/widgets.h"

enum {
    LOWEST_BOX = 8,
    NARROWEST_BOX = 72,
};

// The column that decides the order stays for as long as a name still fits beside it.
static bool shows(const struct listing *listing, enum column_id column, int window)
{
    return listing_has_column(listing, column) &&
           (window >= columns[column].narrowest_window || (column == listing_order(listing) && window >= 24));
}

static int width_of(const struct pen *pen, enum column_id column)
{
    return column == COLUMN_NAME ? pen_room(pen) : columns[column].width;
}

static void draw_headings(struct pen pen, const struct listing *listing)
{
    for (enum column_id column = 0; column < COLUMN_COUNT; column++) {
        if (!shows(listing, column, pen.canvas->width))
            continue;
        const char *heading = listing_heading(listing, column);
        bool is_order = column == listing_order(listing);
        struct pen mark = pen;
        pen_field(&pen, is_order ? STYLE_ACCENT : STYLE_BOLD, heading, width_of(&pen, column),
                  !columns[column].is_text);
        mark.x = columns[column].is_text ? mark.x + (int)strlen(heading) : pen.x;
        if (is_order)
            pen_text(&mark, STYLE_ACCENT,
                     columns[column].largest_first != listing->reversed ? canvas_glyph(pen.canvas, "▾", "v")
                                                                        : canvas_glyph(pen.canvas, "▴", "^"));
        pen.x++;
    }
}

static enum style style_of_cell(const struct listing *listing, const struct task *task, enum column_id column)
{
    if (column == COLUMN_STATE)
        return task->state == 'R' ? STYLE_GOOD : task->state == 'S' || task->state == 'I' ? STYLE_FAINT : STYLE_WARNING;
    if (column == COLUMN_USER)
        return task->uid ? STYLE_PLAIN : STYLE_FAINT;
    if (!(listing_value(listing, task, column) >= 0.05))
        return STYLE_FAINT;
    if (column == COLUMN_CPU)
        return style_of_load(task->cpu);
    return column == COLUMN_READ ? STYLE_IN : column == COLUMN_WRITE ? STYLE_OUT : STYLE_PLAIN;
}

// Of a path, the folder is faint, and is the first to go.
static void draw_name(struct pen *pen, const char *name, bool is_selected)
{
    const char *slash = name[0] == '/' || name[0] == '.' ? strrchr(name, '/') : NULL;
    if (slash && slash[1] && !strchr(name, ' ')) {
        if (canvas_measure(pen->canvas, name) <= pen_room(pen))
            pen_printf(pen, is_selected ? STYLE_SELECTED : STYLE_FAINT, "%.*s", (int)(slash + 1 - name), name);
        name = slash + 1;
    }
    pen_field(pen, is_selected ? STYLE_SELECTED : STYLE_PLAIN, name, pen_room(pen), false);
}

static void draw_row(struct pen pen, struct listing *listing, const struct task *task, bool is_selected)
{
    for (enum column_id column = 0; column < COLUMN_NAME; column++) {
        if (!shows(listing, column, pen.canvas->width))
            continue;
        enum style style = is_selected ? STYLE_SELECTED : style_of_cell(listing, task, column);
        pen_field(&pen, style, listing_cell(listing, task, column).text, columns[column].width,
                  !columns[column].is_text);
        pen_text(&pen, style, " ");
    }
    draw_name(&pen, task->name, is_selected);
}

static void draw_title(struct pen pen, const struct view *view)
{
    const struct listing *listing = view->listing;
    const struct model *model = &view->feed->model;
    const struct task_vec *all = listing->of_threads ? &model->threads.now : &model->processes.now;
    if (listing->of_threads) {
        const struct task *process = tasks_find(&model->processes, view->feed->watched);
        pen_printf(&pen, STYLE_BOLD, "of %d ", view->feed->watched.id);
        if (process) {
            pen_field(&pen, STYLE_BOLD, process->name,
                      MIN(canvas_measure(pen.canvas, process->name), pen_room(&pen) / 2), false);
            pen_text(&pen, STYLE_PLAIN, "  ");
        }
    }
    size_t running = 0;
    VEC_EACH(task, all)
        running += task->state == 'R';
    if (listing->filter[0])
        pen_printf(&pen, STYLE_WARNING, "%zu of %zu match '%s' ", listing->rows.count, all->count, listing->filter);
    else if (all->count)
        pen_printf(&pen, STYLE_PLAIN, "%zu, %zu running ", all->count, running);
    if (listing->rows.count > view->page)
        widget_remark(pen, figure_printf("%zu/%zu", view->cursor.row + 1, listing->rows.count).text);
}

static void explain_no_rows(struct canvas *canvas, struct area area, const struct view *view)
{
    const struct sonde_error *err = view->feed->threads_error;
    if (err)
        widget_paragraph(canvas, area, STYLE_WARNING, err->message);
    else
        widget_paragraph(canvas, area, STYLE_FAINT,
                         view->listing->filter[0] ? "Nothing matches. Esc clears the filter." : "No sample yet.");
}

void table_draw(struct canvas *canvas, struct area area, struct view *view)
{
    struct listing *listing = view->listing;
    const char *name = listing->of_threads ? "Threads" : "Processes";
    struct pen title = canvas_pen(canvas, area, area.height >= 5 ? 0 : -1);
    if (area.height >= LOWEST_BOX && area.width >= NARROWEST_BOX) {
        area = widget_box(canvas, area, name, &title);
    } else if (pen_room(&title)) {
        pen_printf(&title, STYLE_ACCENT, "%s ", name);
        area.y++;
        area.height--;
    }
    if (area.height > 1 && !view->feed->threads_error) {
        draw_headings(canvas_pen(canvas, area, 0), listing);
        area.y++;
        area.height--;
    }
    view_scroll(view, (size_t)area.height);
    draw_title(title, view);
    if (!listing->rows.count)
        explain_no_rows(canvas, area, view);
    for (int line = 0; line < area.height; line++) {
        size_t row = view->cursor.first_row + (size_t)line;
        if (row < listing->rows.count)
            draw_row(canvas_pen(canvas, area, line), listing, listing->rows.items[row], row == view->cursor.row);
    }
}
