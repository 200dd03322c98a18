#include "client/analysis/run/gather.h"

VEC_TYPE(names, const char *)

static void append_terminated(struct buf *buf, const char *text)
{
    buf_append(buf, text, strlen(text) + 1);
}

static bool same_text(const char *a, const char *b)
{
    return strcmp(a ?: "", b ?: "") == 0;
}

// A title that goes on with a trace's own totals or name is cut in front of them.
static void shorten_title(char *title, const char *other)
{
    size_t end = 0;
    while (title && other && title[end] && title[end] == other[end])
        end++;
    if (!title || !title[end])
        return;
    while (end && !strchr(":,/(", title[end]))
        end--;
    title[end - (end && title[end - 1] == ' ')] = '\0';
}

static void begin(struct sheet_tap *tap, const char *name, const char *title, const char *const *columns)
{
    struct gather *gather = CONTAINER_OF(tap, struct gather, tap);
    SCOPED(buf) names = { 0 };
    size_t width = 0;
    append_terminated(&names, "device");
    if (gather->repeat)
        append_terminated(&names, "repeat");
    for (; columns[width]; width++)
        append_terminated(&names, strcmp(columns[width], "device") == 0 ? "local_device" : columns[width]);
    gather->failed |= names.failed || !vec_reserve(&gather->tables, 1);
    gather->column = 0;
    for (gather->current = 0; !gather->failed && gather->current < gather->tables.count; gather->current++) {
        struct gathered_table *table = &gather->tables.items[gather->current];
        if (same_text(table->name, name) && (!gather->by_title || same_text(table->title, title)) &&
            table->columns.size == names.size && memcmp(table->columns.data, names.data, names.size) == 0) {
            shorten_title(table->title, title);
            return;
        }
    }
    if (gather->failed)
        return;
    struct gathered_table *table = &gather->tables.items[gather->tables.count++];
    *table = (struct gathered_table){ name ? strdup(name) : NULL, title ? strdup(title) : NULL, names, .width = width };
    names = (struct buf){ 0 };
    gather->failed = (name && !table->name) || (title && !table->title);
}

static void store(struct gather *gather, const char *spelled, bool numeric)
{
    struct buf *cells = &gather->tables.items[gather->current].cells;
    buf_append_byte(cells, numeric);
    append_terminated(cells, spelled);
    gather->failed |= cells->failed;
}

static void take_cell(struct sheet_tap *tap, const char *spelled, bool numeric)
{
    struct gather *gather = CONTAINER_OF(tap, struct gather, tap);
    if (gather->failed)
        return;
    // The prefix is spelled by a sheet of its own, and comes back here.
    if (gather->prefix.tap) {
        store(gather, spelled, numeric);
        return;
    }
    if (!gather->column) {
        gather->prefix.tap = tap;
        sheet_string(&gather->prefix, gather->device);
        if (gather->repeat)
            sheet_int(&gather->prefix, gather->repeat);
        gather->prefix.tap = NULL;
    }
    store(gather, spelled, numeric);
    gather->column = (gather->column + 1) % gather->tables.items[gather->current].width;
}

void gather_init(struct gather *gather, struct sheet *out)
{
    gather->tap = (struct sheet_tap){ begin, take_cell };
    gather->out = out;
    gather->sheet = (struct sheet){ out->out, out->format, &gather->tap };
    gather->prefix = (struct sheet){ out->out, out->format };
}

void gather_deinit(struct gather *gather)
{
    VEC_EACH(table, &gather->tables) {
        free(table->name);
        free(table->title);
        buf_deinit(&table->columns);
        buf_deinit(&table->cells);
    }
    vec_deinit(&gather->tables);
    sheet_deinit(&gather->sheet);
    sheet_deinit(&gather->prefix);
}

struct sheet *gather_sheet(struct gather *gather, const char *device, uint32_t repeat)
{
    gather->device = device;
    gather->repeat = repeat;
    return &gather->sheet;
}

struct sonde_error *gather_print(struct gather *gather)
{
    if (gather->failed || gather->sheet.failed || gather->prefix.failed)
        return sonde_error_no_memory();
    VEC_EACH(table, &gather->tables) {
        SCOPED(names) columns = { 0 };
        const char *names = buf_string(&table->columns), *cells = buf_string(&table->cells);
        for (size_t at = 0; at <= table->columns.size; at += strlen(names + at) + 1)
            if (!vec_push(&columns, at < table->columns.size ? names + at : NULL))
                return sonde_error_no_memory();
        sheet_begin(gather->out, table->name, table->title, columns.items);
        for (size_t at = 0; at < table->cells.size; at += strlen(cells + at + 1) + 2)
            sheet_spelled(gather->out, cells + at + 1, cells[at]);
    }
    return NULL;
}
