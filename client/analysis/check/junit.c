// Outcomes as JUnit XML: a suite for each trace, and a case for each rule. An undecided rule is an error, because CI
// servers show a skipped case as harmless.
#include <inttypes.h>

#include "client/analysis/check/check.h"
#include "common/escape.h"

enum {
    USUAL_LIMIT = 100
};

static void put_attribute(struct buf *xml, const char *name, const char *value)
{
    buf_printf(xml, " %s=\"", name);
    xml_append_text(xml, value ? value : "");
    buf_append_byte(xml, '"');
}

static void put_counts(struct buf *xml, const struct outcome *outcomes, size_t count)
{
    size_t counts[VERDICT_FAIL + 1] = { 0 };
    for (size_t i = 0; i < count; i++)
        counts[outcomes[i].verdict]++;
    buf_printf(xml, " tests=\"%zu\" failures=\"%zu\" errors=\"%zu\">\n", count, counts[VERDICT_FAIL],
               counts[VERDICT_UNDECIDED]);
}

static void put_violation(struct buf *xml, const struct rule *rule, const struct violation *violation)
{
    SCOPED(buf) line = { 0 };
    buf_printf(&line, "%s%s%s%s", violation->name ? violation->name : "a row", rule->has_limit ? ": " : "",
               check_spell(rule, violation->value).text, violation->is_open ? " (never ended)" : "");
    if (violation->at != NO_VALUE)
        buf_printf(&line, " at %.6fs", (double)violation->at / (double)NS_PER_S);
    if (violation->tid != NO_VALUE)
        buf_printf(&line, " in thread %s (tid %" PRId64 ")", violation->thread ? violation->thread : "",
                   violation->tid);
    else if (violation->pid != NO_VALUE)
        buf_printf(&line, " in process %s (pid %" PRId64 ")", violation->process ? violation->process : "",
                   violation->pid);
    xml_append_text(xml, buf_string(&line));
    buf_append_byte(xml, '\n');
}

static void put_failure(struct buf *xml, const struct outcome *outcome, size_t limit)
{
    const struct rule *rule = outcome->rule;
    SCOPED(buf) message = { 0 };
    buf_printf(&message, "%s: broken by %s of %s", rule->text, units_count(outcome->violation_count).text,
               units_count(outcome->events).text);
    if (rule->has_limit)
        buf_printf(&message, "; measured %s", check_spell(rule, outcome->measured).text);
    buf_append_string(xml, "      <failure type=\"violation\"");
    put_attribute(xml, "message", buf_string(&message));
    buf_append_byte(xml, '>');
    for (size_t i = 0; i < MIN(outcome->violations.count, limit); i++)
        put_violation(xml, rule, &outcome->violations.items[i]);
    buf_append_string(xml, "</failure>\n");
}

static void put_case(struct buf *xml, const struct outcome *outcome, size_t limit)
{
    buf_append_string(xml, "    <testcase");
    put_attribute(xml, "classname", outcome->trace);
    put_attribute(xml, "name", check_title(outcome->rule));
    put_attribute(xml, "file", outcome->rule->place.file);
    buf_printf(xml, " line=\"%u\">\n", outcome->rule->place.line);
    if (outcome->verdict == VERDICT_FAIL) {
        put_failure(xml, outcome, limit);
    } else if (outcome->verdict == VERDICT_UNDECIDED) {
        buf_append_string(xml, "      <error type=\"undecided\"");
        put_attribute(xml, "message", outcome->reason);
        buf_append_string(xml, "/>\n");
    }
    buf_append_string(xml, "    </testcase>\n");
}

struct sonde_error *check_print_junit(const struct check *check, size_t limit, FILE *out)
{
    const struct outcome *outcomes = check->outcomes.items;
    size_t rules = check->rules->all.count;
    SCOPED(buf) xml = { 0 };
    buf_append_string(&xml, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"sonde check\"");
    put_counts(&xml, outcomes, check->outcomes.count);
    for (size_t first = 0; first + rules <= check->outcomes.count; first += rules) {
        buf_append_string(&xml, "  <testsuite");
        put_attribute(&xml, "name", outcomes[first].trace);
        put_counts(&xml, outcomes + first, rules);
        for (size_t i = first; i < first + rules; i++)
            put_case(&xml, &outcomes[i], limit ? limit : USUAL_LIMIT);
        buf_append_string(&xml, "  </testsuite>\n");
    }
    buf_append_string(&xml, "</testsuites>\n");
    return output_write(&xml, out);
}
