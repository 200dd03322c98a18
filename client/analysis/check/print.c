// Outcomes as tables. People get values with their units, and programs get numbers.
#include <math.h>

#include "client/analysis/check/check.h"

enum {
    USUAL_LIMIT = 5,
    LONGEST_TITLE = 72
};

const char *verdict_name(enum verdict verdict)
{
    static const char *const names[] = {
        [VERDICT_PASS] = "pass", [VERDICT_UNDECIDED] = "undecided", [VERDICT_FAIL] = "fail"
    };
    return names[verdict];
}

const char *check_title(const struct rule *rule)
{
    return rule->label ? rule->label : rule->text;
}

struct units_text check_spell(const struct rule *rule, double value)
{
    struct units_text out = { "" };
    if (isnan(value) || !rule->has_limit)
        return out;
    if (rule->unit != RULE_NUMBER && value >= 0 && value < (double)INT64_MAX)
        return (rule->unit == RULE_BYTES ? units_size : units_duration)((uint64_t)llround(value));
    snprintf(out.text, sizeof out.text, "%.*g", value == rint(value) ? 16 : 6, value);
    return out;
}

static void put_int(struct sheet *sheet, int64_t value, void (*put)(struct sheet *, int64_t))
{
    if (value == NO_VALUE)
        sheet_null(sheet);
    else
        put(sheet, value);
}

static void put_value(struct sheet *sheet, const struct rule *rule, double value)
{
    if (isnan(value) || !rule->has_limit)
        sheet_null(sheet);
    else if (sheet->format == SHEET_TABLE)
        sheet_number_text(sheet, check_spell(rule, value).text);
    else if (value == rint(value) && fabs(value) < (double)INT64_MAX)
        sheet_int(sheet, (int64_t)value);
    else
        sheet_real(sheet, value);
}

// On one line, and not too long for a column.
static void put_title(struct sheet *sheet, const struct rule *rule)
{
    SCOPED(buf) line = { 0 };
    const char *c = check_title(rule);
    for (; *c && (line.size < LONGEST_TITLE || (*c & 0xc0) == 0x80); c++)
        if (!strchr(" \t\r\n", *c) || !strchr(" \t\r\n", c[1]))
            buf_append_byte(&line, strchr("\t\r\n", *c) ? ' ' : (uint8_t)*c);
    buf_append_string(&line, *c ? "..." : "");
    sheet_text(sheet, buf_bytes(&line));
}

static void put_place(struct sheet *sheet, const struct outcome *outcome, const struct violation *violation)
{
    sheet_int(sheet, outcome->rule->place.line);
    put_int(sheet, violation->at, sheet_moment);
    put_value(sheet, outcome->rule, violation->value);
    put_int(sheet, violation->pid, sheet_int);
    sheet_string(sheet, violation->process);
    put_int(sheet, violation->tid, sheet_int);
    sheet_string(sheet, violation->thread);
}

static void put_figures(struct sheet *sheet, const struct outcome *outcome)
{
    sheet_int(sheet, outcome->rule->place.line);
    sheet_string(sheet, verdict_name(outcome->verdict));
    put_value(sheet, outcome->rule, outcome->measured);
    sheet_count(sheet, (int64_t)outcome->events);
    sheet_count(sheet, (int64_t)outcome->violation_count);
}

static void print_trace(const struct outcome *outcomes, size_t count, size_t limit, struct sheet *sheet)
{
    const struct outcome *end = outcomes + count;
    sheet_begin(sheet, NULL, outcomes->trace,
                SHEET_COLUMNS("line", "verdict", "measured", "events", "violations", "rule"));
    for (const struct outcome *outcome = outcomes; outcome < end; outcome++) {
        put_figures(sheet, outcome);
        put_title(sheet, outcome->rule);
    }
    size_t rows = 0;
    SCOPED(buf) name = { 0 };
    for (const struct outcome *outcome = outcomes; outcome < end; outcome++) {
        for (size_t i = 0; i < MIN(outcome->violations.count, limit); i++) {
            const struct violation *violation = &outcome->violations.items[i];
            if (!rows++)
                sheet_begin(sheet, NULL, "The worst violations of each rule",
                            SHEET_COLUMNS("line", "time", "value", "pid", "process", "tid", "thread", "what"));
            put_place(sheet, outcome, violation);
            buf_clear(&name);
            buf_printf(&name, "%s%s", violation->name ? violation->name : "-",
                       violation->is_open ? " (never ended)" : "");
            sheet_text(sheet, buf_bytes(&name));
        }
    }
    rows = 0;
    for (const struct outcome *outcome = outcomes; outcome < end; outcome++) {
        if (!outcome->reason)
            continue;
        if (!rows++)
            sheet_begin(sheet, NULL, "Undecided", SHEET_COLUMNS("line", "reason"));
        sheet_int(sheet, outcome->rule->place.line);
        sheet_string(sheet, outcome->reason);
    }
}

static void print_data(const struct check *check, size_t limit, struct sheet *sheet)
{
    static const char *const units[] = { [RULE_NUMBER] = NULL, [RULE_NANOSECONDS] = "ns", [RULE_BYTES] = "bytes" };
    sheet_begin(sheet, "rules", NULL,
                SHEET_COLUMNS("trace", "line", "verdict", "measured", "events", "violations", "unit", "label", "rule",
                              "reason"));
    VEC_EACH(outcome, &check->outcomes) {
        sheet_string(sheet, outcome->trace);
        put_figures(sheet, outcome);
        sheet_string(sheet, units[outcome->rule->unit]);
        sheet_string(sheet, outcome->rule->label);
        sheet_string(sheet, outcome->rule->text);
        sheet_string(sheet, outcome->reason);
    }
    // A reader of CSV wants one table.
    if (sheet->format == SHEET_CSV)
        return;
    sheet_begin(
        sheet, "violations", NULL,
        SHEET_COLUMNS("trace", "line", "time_at", "value", "pid", "process", "tid", "thread", "name", "unfinished"));
    VEC_EACH(outcome, &check->outcomes) {
        for (size_t i = 0; i < MIN(outcome->violations.count, limit); i++) {
            const struct violation *violation = &outcome->violations.items[i];
            sheet_string(sheet, outcome->trace);
            put_place(sheet, outcome, violation);
            sheet_string(sheet, violation->name);
            sheet_bool(sheet, violation->is_open);
        }
    }
}

struct sonde_error *check_print(const struct check *check, size_t limit, struct sheet *sheet)
{
    size_t rules = check->rules->all.count;
    if (sheet->format != SHEET_TABLE)
        print_data(check, limit ? limit : SIZE_MAX, sheet);
    for (size_t i = 0; sheet->format == SHEET_TABLE && i + rules <= check->outcomes.count; i += rules)
        print_trace(&check->outcomes.items[i], rules, limit ? limit : USUAL_LIMIT, sheet);
    return sheet_finish(sheet);
}
