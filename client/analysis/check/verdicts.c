// The tables `rule` and `violation`, through which the viewer and its SQL tab see a check.
#include "client/analysis/check/check.h"
#include "client/analysis/module.h"

struct verdicts {
    struct table rules, violations;
};

DEFINE_TABLE(rule_spec, "rule", { "line" }, { "name", COLUMN_TEXT }, { "verdict", COLUMN_TEXT },
             { "measured", COLUMN_TEXT }, { "events" }, { "violations" }, { "reason", COLUMN_TEXT });
DEFINE_TABLE(violation_spec, "violation", { "ts", COLUMN_START }, { "dur", COLUMN_DURATION }, { "itid" }, { "line" },
             { "rule", COLUMN_TEXT }, { "name", COLUMN_TEXT }, { "measured", COLUMN_TEXT });

static void verdicts_init(void *state, struct trace *trace)
{
    struct verdicts *verdicts = state;
    trace_add_table(trace, &verdicts->rules, &rule_spec);
    trace_add_table(trace, &verdicts->violations, &violation_spec);
}

const struct module verdicts_module = { sizeof(struct verdicts), verdicts_init };

struct mark {
    const struct rule *rule;
    const struct violation *violation;
};

VEC_TYPE(marks, struct mark)

static int compare_marks(const void *a, const void *b)
{
    int64_t first = ((const struct mark *)a)->violation->at, second = ((const struct mark *)b)->violation->at;
    return (first > second) - (first < second);
}

struct sonde_error *check_mark(const struct check *check, struct trace *trace)
{
    struct verdicts *verdicts = trace_module(trace, &verdicts_module);
    SCOPED(marks) marks = { 0 };
    for (size_t i = check->outcomes.count - check->rules->all.count; i < check->outcomes.count; i++) {
        const struct outcome *outcome = &check->outcomes.items[i];
        const struct rule *rule = outcome->rule;
        TABLE_ADD(&verdicts->rules, rule->place.line, trace_intern_string(trace, check_title(rule)),
                  trace_intern_string(trace, verdict_name(outcome->verdict)),
                  trace_intern_string(trace, check_spell(rule, outcome->measured).text), (int64_t)outcome->events,
                  (int64_t)outcome->violation_count, trace_intern_string(trace, outcome->reason));
        VEC_EACH(violation, &outcome->violations)
            trace->failed |= violation->at != NO_VALUE && !vec_push(&marks, (struct mark){ rule, violation });
    }
    vec_sort(&marks, compare_marks);
    VEC_EACH(mark, &marks) {
        const struct violation *violation = mark->violation;
        TABLE_ADD(&verdicts->violations, trace->start + violation->at, violation->dur, row_cell(violation->itid),
                  mark->rule->place.line, trace_intern_string(trace, check_title(mark->rule)),
                  trace_intern_string(trace, violation->name),
                  trace_intern_string(trace, check_spell(mark->rule, violation->value).text));
    }
    trace->revision++;
    return trace->failed || verdicts->rules.failed || verdicts->violations.failed ? sonde_error_no_memory() : NULL;
}
