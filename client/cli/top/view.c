#include "client/cli/top/view.h"

static const struct {
    uint32_t key;
    enum column_id column;
} sort_keys[] = {
    { 'c', COLUMN_CPU },  { 'm', COLUMN_MEMORY }, { 'p', COLUMN_PID },  { 'n', COLUMN_NAME },
    { 't', COLUMN_TIME }, { 'u', COLUMN_USER },   { 'i', COLUMN_READ }, { 'o', COLUMN_WRITE },
};

struct sonde_error *view_update(struct view *view)
{
    const struct listing *listing = view->listing;
    struct cursor *cursor = &view->cursor;
    TRY(listing_update(view->listing, &view->feed->model, view->feed->watched.id != 0));
    for (size_t row = 0; cursor->task.id && row < listing->rows.count; row++)
        if (task_is(listing->rows.items[row], cursor->task))
            cursor->row = row;
    cursor->row = MIN(cursor->row, MAX(listing->rows.count, 1) - 1);
    return NULL;
}

void view_scroll(struct view *view, size_t page)
{
    struct cursor *cursor = &view->cursor;
    size_t count = view->listing->rows.count;
    view->page = MAX(page, 1);
    cursor->first_row = MIN(cursor->first_row, MIN(cursor->row, count - MIN(count, view->page)));
    if (cursor->row >= cursor->first_row + view->page)
        cursor->first_row = cursor->row + 1 - view->page;
}

static bool move_cursor(struct view *view, uint32_t key)
{
    size_t row = view->cursor.row, count = view->listing->rows.count;
    if (key == KEY_UP || key == KEY_PAGE_UP)
        row -= MIN(row, key == KEY_UP ? 1 : view->page);
    else if (key == KEY_DOWN || key == KEY_PAGE_DOWN)
        row += key == KEY_DOWN ? 1 : view->page;
    else if (key == KEY_END)
        row = count;
    else if (key != KEY_HOME)
        return false;
    if (key == KEY_HOME || !count) {
        view->cursor = (struct cursor){ 0 };
    } else {
        view->cursor.row = MIN(row, count - 1);
        view->cursor.task = view->listing->rows.items[view->cursor.row]->key;
    }
    return true;
}

static void type(struct view *view, struct key key)
{
    char *filter = view->listing->filter;
    size_t size = strlen(filter);
    view->is_typing = key.code != KEY_ENTER && key.code != KEY_ESCAPE;
    if (key.code == KEY_ESCAPE || key.code == KEY_CLEAR) {
        size = 0;
    } else if (key.code == KEY_BACKSPACE) {
        while (size && (filter[--size] & 0xc0) == 0x80)
            ;
    } else if (key.code >= ' ' && key.code < KEY_UNKNOWN && size + key.text.size <= LONGEST_FILTER) {
        memcpy(filter + size, key.text.data, key.text.size);
        size += key.text.size;
        view->cursor = (struct cursor){ 0 };
    }
    filter[size] = '\0';
}

static void sort_by(struct view *view, enum column_id column, bool reversed)
{
    if (!listing_has_column(view->listing, column))
        return;
    view->listing->sort = column;
    view->listing->reversed = reversed;
    view->cursor = (struct cursor){ 0 };
}

static void sort_by_neighbour(struct view *view, unsigned step)
{
    enum column_id column = listing_order(view->listing);
    do
        column = (column + step) % COLUMN_COUNT;
    while (!columns[column].word || !listing_has_column(view->listing, column));
    sort_by(view, column, false);
}

static void open_threads(struct view *view)
{
    struct listing *listing = view->listing;
    if (!listing->rows.count)
        return;
    view->cursor.task = listing->rows.items[view->cursor.row]->key;
    feed_watch(view->feed, view->cursor.task);
    view->outer_cursor = view->cursor;
    view->cursor = (struct cursor){ 0 };
    memcpy(view->outer_filter, listing->filter, sizeof listing->filter);
    listing->filter[0] = '\0';
}

static void close_threads(struct view *view)
{
    feed_watch(view->feed, (struct task_key){ 0 });
    view->cursor = view->outer_cursor;
    memcpy(view->listing->filter, view->outer_filter, sizeof view->outer_filter);
}

static uint32_t without_aliases(uint32_t key)
{
    static const uint32_t aliases[][2] = {
        { 'k', KEY_UP },   { 'j', KEY_DOWN }, { 'g', KEY_HOME },
        { 'G', KEY_END },  { '<', KEY_LEFT }, { '>', KEY_RIGHT },
        { '?', KEY_HELP }, { 'h', KEY_HELP }, { KEY_BACKSPACE, KEY_ESCAPE },
    };
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        if (aliases[i][0] == key)
            return aliases[i][1];
    return key;
}

static void command(struct view *view, uint32_t key)
{
    struct listing *listing = view->listing;
    for (size_t i = 0; i < COUNT_OF(sort_keys); i++)
        if (sort_keys[i].key == key)
            sort_by(view, sort_keys[i].column, listing->sort == sort_keys[i].column && !listing->reversed);
    switch (key) {
    case KEY_LEFT:
    case KEY_RIGHT:
        sort_by_neighbour(view, key == KEY_RIGHT ? 1 : COLUMN_COUNT - 1);
        break;
    case 'r':
        sort_by(view, listing_order(listing), !listing->reversed);
        break;
    case KEY_ENTER:
        (listing->of_threads ? close_threads : open_threads)(view);
        break;
    case KEY_ESCAPE:
        if (listing->filter[0])
            listing->filter[0] = '\0';
        else if (listing->of_threads)
            close_threads(view);
        break;
    case ' ':
        view->feed->paused = !view->feed->paused;
        break;
    case 'f':
        view->hides_panels = !view->hides_panels;
        break;
    default:
        view->is_typing = key == '/';
        view->shows_help = key == KEY_HELP;
        view->wants_to_quit |= key == 'q';
    }
}

void view_press(struct view *view, struct key key)
{
    uint32_t code = view->is_typing ? key.code : without_aliases(key.code);
    buf_clear(&view->note);
    if (view->shows_help)
        view->shows_help = false;
    else if (move_cursor(view, code))
        return;
    else if (view->is_typing)
        type(view, key);
    else
        command(view, code);
}
