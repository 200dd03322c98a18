#include "common/sheet.h"

#include <inttypes.h>
#include <math.h>

#include "common/clock.h"
#include "common/escape.h"
#include "common/text.h"
#include "common/units.h"

enum {
    FLUSH_SIZE = 1 << 20, // A longer table is aligned piece by piece, so that memory stays bounded.
    WIDEST_PADDING = 100, // One long name does not push every other row off the screen.
};

struct sonde_error *sheet_parse_format(const char *text, enum sheet_format *ret)
{
    static const char *const names[] = { [SHEET_TABLE] = "table", [SHEET_CSV] = "csv", [SHEET_JSON] = "json" };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(text, names[i]) == 0) {
            *ret = (enum sheet_format)i;
            return NULL;
        }
    }
    return sonde_error_create(SONDE_INVALID_ARGUMENT, "there is no format '%s'; choose table, csv or json", text);
}

void sheet_deinit(struct sheet *sheet)
{
    vec_deinit(&sheet->columns);
    buf_deinit(&sheet->keys);
    buf_deinit(&sheet->pending);
}

static size_t character_width(uint32_t c)
{
    static const uint32_t wide[][2] = { { 0x1100, 0x115f },  { 0x2e80, 0xa4cf }, { 0xac00, 0xd7a3 },
                                        { 0xf900, 0xfaff },  { 0xff00, 0xff60 }, { 0x1f300, 0x1faff },
                                        { 0x20000, 0x3fffd } };
    for (size_t i = 0; i < COUNT_OF(wide) && c >= wide[i][0]; i++)
        if (c <= wide[i][1])
            return 2;
    return c < 0x300 || c > 0x36f;
}

static size_t display_width(const char *text, size_t size)
{
    size_t width = 0;
    for (size_t at = 0; at < size;) {
        uint32_t c = 0;
        size_t length = text_decode_utf8((const uint8_t *)text + at, size - at, &c);
        at += MAX(length, 1);
        width += character_width(c);
    }
    return width;
}

static void write_aligned(struct sheet *sheet)
{
    const char *cell = (const char *)sheet->pending.data, *end = cell + sheet->pending.size;
    size_t gap = 0;
    for (size_t i = 0; cell < end; i = (i + 1) % sheet->columns.count) {
        const struct sheet_column *column = &sheet->columns.items[i];
        size_t size = strlen(cell), width = display_width(cell, size);
        size_t padding = column->width - MIN(width, column->width);
        gap += column->numeric ? padding : 0;
        if (size) {
            fprintf(sheet->out, "%*s%s", (int)gap, "", cell);
            gap = 0;
        }
        gap += 2 + (column->numeric ? 0 : padding);
        if (i + 1 == sheet->columns.count) {
            fputc('\n', sheet->out);
            gap = 0;
        }
        cell += size + 1;
    }
}

static void flush(struct sheet *sheet)
{
    sheet->failed |= sheet->pending.failed || sheet->keys.failed;
    if (sheet->pending.size && !sheet->failed) {
        if (sheet->format == SHEET_TABLE)
            write_aligned(sheet);
        else
            fwrite(sheet->pending.data, 1, sheet->pending.size, sheet->out);
    }
    buf_clear(&sheet->pending);
}

// Writes what goes in front of a cell, and gives where the cell starts.
static size_t open_cell(struct sheet *sheet)
{
    size_t column = sheet->column;
    if (sheet->tap)
        return 0;
    if (sheet->format == SHEET_CSV && column)
        buf_append_byte(&sheet->pending, ',');
    if (sheet->format == SHEET_JSON && !sheet->failed) {
        size_t key = column ? sheet->columns.items[column - 1].key_end : 0;
        buf_append_string(&sheet->pending, column ? ", " : sheet->rows ? ",\n  {" : "\n  {");
        buf_append(&sheet->pending, sheet->keys.data + key, sheet->columns.items[column].key_end - key);
    }
    return sheet->pending.size;
}

static void close_cell(struct sheet *sheet, size_t start, bool numeric)
{
    if (sheet->tap) {
        sheet->tap->cell(sheet->tap, buf_string(&sheet->pending), numeric);
        sheet->failed |= sheet->pending.failed;
        buf_clear(&sheet->pending);
        return;
    }
    if (sheet->format == SHEET_TABLE && !sheet->failed) {
        struct sheet_column *column = &sheet->columns.items[sheet->column];
        size_t width = display_width(buf_string(&sheet->pending) + start, sheet->pending.size - start);
        column->width = MAX(column->width, MIN(width, WIDEST_PADDING));
        column->numeric |= numeric;
        buf_append_byte(&sheet->pending, '\0');
    }
    if (++sheet->column < sheet->columns.count)
        return;
    if (sheet->format != SHEET_TABLE)
        buf_append_byte(&sheet->pending, sheet->format == SHEET_CSV ? '\n' : '}');
    sheet->column = 0;
    sheet->rows++;
    if (sheet->pending.size >= FLUSH_SIZE)
        flush(sheet);
}

static void end_table(struct sheet *sheet)
{
    if (sheet->open && sheet->format == SHEET_JSON)
        buf_append_string(&sheet->pending, sheet->rows ? "\n]" : "]");
    flush(sheet);
    sheet->open = false;
}

static void write_heading(struct sheet *sheet, const char *name, const char *title)
{
    SCOPED(buf) heading = { 0 };
    if (sheet->format == SHEET_JSON && name) {
        buf_append_string(&heading, sheet->tables ? ",\n" : "{");
        json_append_text(&heading, bytes_of_string(name));
        buf_append_string(&heading, ": ");
    } else if (sheet->tables) {
        buf_append_byte(&heading, '\n');
    }
    if (sheet->format == SHEET_JSON)
        buf_append_byte(&heading, '[');
    if (sheet->format == SHEET_TABLE && title) {
        text_append_printable(&heading, title, strlen(title));
        buf_append_byte(&heading, '\n');
    }
    sheet->failed |= heading.failed;
    fputs(buf_string(&heading), sheet->out);
}

void sheet_begin(struct sheet *sheet, const char *name, const char *title, const char *const *columns)
{
    if (sheet->tap) {
        sheet->tap->begin(sheet->tap, name, title, columns);
        return;
    }
    end_table(sheet);
    write_heading(sheet, name, title);
    sheet->open = true;
    sheet->named = name != NULL;
    sheet->tables++;
    sheet->columns.count = sheet->column = sheet->rows = 0;
    buf_clear(&sheet->keys);
    for (const char *const *column = columns; *column; column++) {
        json_append_text(&sheet->keys, bytes_of_string(*column));
        buf_append_string(&sheet->keys, ": ");
        sheet->failed |= !vec_push(&sheet->columns, (struct sheet_column){ .key_end = sheet->keys.size });
    }
    for (const char *const *column = columns; *column && sheet->format != SHEET_JSON; column++)
        sheet_string(sheet, *column);
}

struct sonde_error *sheet_finish(struct sheet *sheet)
{
    end_table(sheet);
    if (sheet->format == SHEET_JSON && sheet->tables)
        fputs(sheet->named ? "}\n" : "\n", sheet->out);
    sheet->tables = 0;
    if (sheet->failed)
        return sonde_error_no_memory();
    return fflush(sheet->out) || ferror(sheet->out) ? sonde_error_errno("write the output") : NULL;
}

void sheet_spelled(struct sheet *sheet, const char *spelled, bool numeric)
{
    size_t start = open_cell(sheet);
    buf_append_string(&sheet->pending, spelled);
    close_cell(sheet, start, numeric);
}

void sheet_null(struct sheet *sheet)
{
    static const char *const words[] = { [SHEET_TABLE] = "-", [SHEET_CSV] = "", [SHEET_JSON] = "null" };
    sheet_spelled(sheet, words[sheet->format], false);
}

void sheet_text(struct sheet *sheet, struct bytes text)
{
    size_t start = open_cell(sheet);
    if (sheet->format == SHEET_TABLE)
        text_append_printable(&sheet->pending, text.data, text.size);
    else if (sheet->format == SHEET_CSV)
        csv_append_text(&sheet->pending, text);
    else
        json_append_text(&sheet->pending, text);
    close_cell(sheet, start, false);
}

void sheet_string(struct sheet *sheet, const char *string)
{
    if (string)
        sheet_text(sheet, bytes_of_string(string));
    else
        sheet_null(sheet);
}

void sheet_number_text(struct sheet *sheet, const char *spelled)
{
    sheet_spelled(sheet, spelled, true);
}

void sheet_bool(struct sheet *sheet, bool value)
{
    if (sheet->format == SHEET_TABLE)
        sheet_spelled(sheet, value ? "yes" : "no", false);
    else
        sheet_spelled(sheet, value ? "true" : "false", false);
}

void sheet_int(struct sheet *sheet, int64_t value)
{
    size_t start = open_cell(sheet);
    number_append_int(&sheet->pending, value);
    close_cell(sheet, start, true);
}

void sheet_real(struct sheet *sheet, double value)
{
    if (!isfinite(value) && sheet->format == SHEET_JSON) {
        sheet_null(sheet);
        return;
    }
    size_t start = open_cell(sheet);
    number_append_real(&sheet->pending, value);
    close_cell(sheet, start, true);
}

static void add_quantity(struct sheet *sheet, int64_t value, struct units_text (*spell)(uint64_t))
{
    if (sheet->format != SHEET_TABLE) {
        sheet_int(sheet, value);
        return;
    }
    size_t start = open_cell(sheet);
    buf_printf(&sheet->pending, "%s%s", value < 0 ? "-" : "",
               spell(value < 0 ? -(uint64_t)value : (uint64_t)value).text);
    close_cell(sheet, start, true);
}

static struct units_text spell_moment(uint64_t ns)
{
    struct units_text out;
    snprintf(out.text, sizeof out.text, "%" PRIu64 ".%06" PRIu64 "s", ns / NS_PER_S, ns % NS_PER_S / NS_PER_US);
    return out;
}

void sheet_count(struct sheet *sheet, int64_t count)
{
    add_quantity(sheet, count, units_count);
}

void sheet_duration(struct sheet *sheet, int64_t ns)
{
    add_quantity(sheet, ns, units_duration);
}

void sheet_moment(struct sheet *sheet, int64_t ns)
{
    add_quantity(sheet, ns, spell_moment);
}

void sheet_size(struct sheet *sheet, int64_t bytes)
{
    add_quantity(sheet, bytes, units_size);
}

void sheet_percent(struct sheet *sheet, double percent)
{
    if (sheet->format != SHEET_TABLE) {
        sheet_real(sheet, round(percent * 1e4) / 1e4);
        return;
    }
    size_t start = open_cell(sheet);
    buf_printf(&sheet->pending, "%.1f%%", percent);
    close_cell(sheet, start, true);
}

struct sonde_error *output_write(const struct buf *document, FILE *out)
{
    if (document->failed)
        return sonde_error_no_memory();
    fwrite(document->data, 1, document->size, out);
    return fflush(out) || ferror(out) ? sonde_error_errno("write the output") : NULL;
}
