// A comparison as tables: one for each metric for people, and one for all for programs.
#include <math.h>

#include "client/analysis/diff/diff.h"
#include "common/log.h"

enum {
    USUAL_LIMIT = 12,
    BRIEF_FRAMES = 4,
};

const char *change_verdict_name(const struct change *change)
{
    static const char *const names[] = {
        [CHANGE_UNJUDGED] = "unjudged", [CHANGE_NONE] = "noise", [CHANGE_BETTER] = "better", [CHANGE_WORSE] = "worse"
    };
    return names[change->verdict];
}

struct units_text diff_spell(const struct diff_section *section, double value)
{
    struct units_text out = { "-" };
    if (section->unit == UNIT_COUNT && value < 100)
        snprintf(out.text, sizeof out.text, "%.3g", value);
    else if (!isnan(value))
        out = profile_format(&(struct profile){ .unit = section->unit }, llround(fmin(value, (double)TIME_LIMIT)));
    return out;
}

static struct units_text spell_change(const struct change *change)
{
    struct units_text out;
    double percent = change_percent(change, change->after - change->before);
    snprintf(out.text, sizeof out.text,
             isfinite(percent)      ? "%+.1f%%"
             : isnan(change->after) ? "gone"
                                    : "new",
             fmin(percent, 1e9));
    return out;
}

static bool has_interval(const struct change *change)
{
    return change->verdict != CHANGE_UNJUDGED && change->before > 0;
}

static struct units_text spell_margin(const struct change *change)
{
    struct units_text out = { "-" };
    if (has_interval(change))
        snprintf(out.text, sizeof out.text, "%.1f%%", fmin(change_percent(change, change->margin), 1e9));
    return out;
}

void change_append_text(const struct change *change, struct buf *out)
{
    buf_printf(out, "%s%s%s, %s", spell_change(change).text, has_interval(change) ? " ± " : "",
               has_interval(change) ? spell_margin(change).text : "", change_verdict_name(change));
}

void diff_append_title(const struct diff *diff, const struct diff_section *section, struct buf *out)
{
    buf_append_string(out, section->metric->title);
    if (section->what && !section->metric->by_stack)
        buf_printf(out, " (%s)", section->what);
    if (section->metric->accumulates)
        buf_printf(out, ", per %s", diff->per);
}

void diff_append_name(const struct diff *diff, const struct diff_section *section, uint32_t item, bool brief,
                      struct buf *out)
{
    const struct diff_item *items = section->items.items;
    if (items[item].kind != ITEM_STACK) {
        buf_append_string(out, items[item].name ? strings_get(&diff->strings, items[item].name) : "[total]");
        return;
    }
    string_id names[MAX_STACK_DEPTH + 1];
    size_t count = 0;
    for (uint32_t node = items[item].parent; node && count < COUNT_OF(names); node = items[node].parent)
        names[count++] = items[node].name;
    for (size_t i = 0; i < (brief ? MIN(count, BRIEF_FRAMES) : count); i++)
        buf_printf(out, "%s%s",
                   !i      ? ""
                   : brief ? " < "
                           : ";",
                   strings_get(&diff->strings, names[brief ? i : count - 1 - i]));
}

static void put_name(const struct diff *diff, const struct diff_section *section, uint32_t item, struct sheet *sheet)
{
    SCOPED(buf) name = { 0 };
    diff_append_name(diff, section, item, sheet->format == SHEET_TABLE, &name);
    sheet_text(sheet, buf_bytes(&name));
}

static void print_section(const struct diff *diff, const struct diff_section *section, size_t limit,
                          struct sheet *sheet)
{
    SCOPED(buf) title = { 0 };
    diff_append_title(diff, section, &title);
    sheet_begin(sheet, NULL, buf_string(&title),
                SHEET_COLUMNS("verdict", "before", "after", "change", "margin", "name"));
    for (size_t i = 0; i < section->rows.count; i++) {
        const struct change *change = &section->items.items[section->rows.items[i]].change;
        // By default no regression is left out, and of stacks nothing is shown that is too small to judge.
        bool is_minor = i && section->metric->profile && change->verdict == CHANGE_UNJUDGED &&
                        section->items.items[0].change.verdict != CHANGE_UNJUDGED;
        if (limit ? i >= limit : is_minor || (i >= USUAL_LIMIT && change->verdict != CHANGE_WORSE))
            break;
        sheet_string(sheet, change_verdict_name(change));
        sheet_number_text(sheet, diff_spell(section, change->before).text);
        sheet_number_text(sheet, diff_spell(section, change->after).text);
        sheet_number_text(sheet, spell_change(change).text);
        sheet_number_text(sheet, spell_margin(change).text);
        put_name(diff, section, section->rows.items[i], sheet);
    }
}

static void put_number(struct sheet *sheet, double value)
{
    if (isfinite(value))
        sheet_real(sheet, round(value * 1e4) / 1e4);
    else
        sheet_null(sheet);
}

static void put_row(const struct diff *diff, const struct diff_section *section, uint32_t item, struct sheet *sheet)
{
    const struct change *change = &section->items.items[item].change;
    double difference = change->after - change->before, margin = has_interval(change) ? change->margin : NAN;
    sheet_string(sheet, section->metric->name);
    sheet_string(sheet, change_verdict_name(change));
    put_number(sheet, change->before);
    put_number(sheet, change->after);
    sheet_string(sheet, metric_unit_name(section->unit));
    sheet_string(sheet, section->metric->accumulates ? diff->per : NULL);
    put_number(sheet, change_percent(change, difference));
    put_number(sheet, change_percent(change, difference - margin));
    put_number(sheet, change_percent(change, difference + margin));
    sheet_bool(sheet, change->is_corrected);
    put_name(diff, section, item, sheet);
}

static void print_method(const struct diff *diff, struct sheet *sheet)
{
    bool is_json = sheet->format == SHEET_JSON;
    sheet_begin(sheet, is_json ? "compared" : NULL, NULL,
                SHEET_COLUMNS("runs_before", "runs_after", "rows_judged", "confidence"));
    sheet_count(sheet, (int64_t)diff->runs[BEFORE]);
    sheet_count(sheet, (int64_t)diff->runs[AFTER]);
    sheet_count(sheet, (int64_t)diff->judged);
    put_number(sheet, diff->options.confidence);
    if (is_json || diff->notes.count)
        sheet_begin(sheet, is_json ? "notes" : NULL, NULL, SHEET_COLUMNS("note"));
    VEC_EACH(note, &diff->notes)
        sheet_string(sheet, *note);
}

struct sonde_error *diff_print(const struct diff *diff, size_t limit, struct sheet *sheet)
{
    // A reader of CSV wants one table.
    if (sheet->format != SHEET_CSV)
        print_method(diff, sheet);
    for (size_t i = 0; sheet->format == SHEET_CSV && i < diff->notes.count; i++)
        log_info("%s", diff->notes.items[i]);
    if (sheet->format != SHEET_TABLE)
        sheet_begin(sheet, "changes", NULL,
                    SHEET_COLUMNS("metric", "verdict", "before", "after", "unit", "per", "change_percent",
                                  "low_percent", "high_percent", "corrected", "name"));
    VEC_EACH(section, &diff->sections) {
        if (sheet->format == SHEET_TABLE && section->is_compared)
            print_section(diff, section, limit, sheet);
        for (size_t i = 0; sheet->format != SHEET_TABLE && i < section->rows.count && (!limit || i < limit); i++)
            put_row(diff, section, section->rows.items[i], sheet);
    }
    return sheet_finish(sheet);
}
