#include <signal.h>

#include "common/text.h"
#include "proto/rule.h"
#include "tests/unit/unit.h"

static const char every_form[] = "# Budgets\n"
                                 "\"Frame budget\": p99.9 duration \"draw all\" <= 16.5 ms in thread render # why\n"
                                 "\n"
                                 "tick: period tick between 9ms and 11ms from 1s to 2s\n"
                                 "jitter tick<500\xc2\xb5s\n"
                                 "deadline state=2 to std::sort:end < 5ms within thread in process 12\n"
                                 "order open then repeated read then close\n"
                                 "frame < 20ms\n"
                                 "mean counter cpu.load < 50%\n"
                                 "memory < 200M\n"
                                 "heap < 1.5MiB\n"
                                 "leaked parse_* == 0\n"
                                 "wakeup < 2ms\n"
                                 "sql \"\"\"SELECT \"dur\" # 1\r\n FROM slices\"\"\" < 1s\n"
                                 "no crash";

static void reads_every_form(void **state)
{
    SCOPED(rules) rules = { 0 };
    assert_ok(rules_parse("r", bytes_of_string(every_form), &rules));
    const struct rule *rule = rules.all.items;
    assert_int_equal(rules.all.count, RULE_SUBJECT_COUNT);
    for (size_t i = 0; i < RULE_SUBJECT_COUNT; i++)
        assert_int_equal(rule[i].subject, i);
    assert_string_equal(rule->label, "Frame budget");
    assert_string_equal(rule->text, "p99.9 duration \"draw all\" <= 16.5 ms in thread render");
    assert_string_equal(rule->names.items[0].text, "draw all");
    assert_string_equal(rule->thread, "render");
    assert_true(rule->percentile == 99.9 && rule->limit == 16500000 && rule->unit == RULE_NANOSECONDS);
    assert_true(rule[RULE_PERIOD].upper_limit == 11e6 && rule[RULE_PERIOD].to == 2000000000);
    assert_true(rule[RULE_JITTER].limit == 500000);
    assert_string_equal(rule[RULE_DEADLINE].names.items[1].text, "std::sort:end");
    assert_true(rule[RULE_DEADLINE].within_thread && rule[RULE_ORDER].names.items[1].repeats);
    assert_true(rule[RULE_HEAP].limit == 1.5 * MIB && rule[RULE_LEAKED].statistic == RULE_TOTAL);
    assert_string_equal(rule[RULE_SQL].names.items[0].text, "SELECT \"dur\" # 1\n FROM slices");
    assert_int_equal(rule[RULE_NO_CRASH].place.line, 16);
}

static void reads_what_windows_saves(void **state)
{
    SCOPED(rules) rules = { 0 };
    assert_ok(rules_parse("r",
                          bytes_of_string("\xef\xbb\xbfHeap\t<\t1K\r\n\r\n\tno\xc2\xa0"
                                          "crash \r\n"),
                          &rules));
    assert_int_equal(rules.all.count, 2);
    assert_string_equal(rules.all.items[0].text, "Heap\t<\t1K");
    assert_int_equal(rules.all.items[1].place.line, 3);
}

static void errors_give_line_and_column(void **state)
{
    static const char *const cases[][2] = {
        { "# nothing\n", "r:2:1: there is no rule" },
        { "no crash\n  duraton a < 1ms", "r:2:3: expected what to measure, not 'duraton'; did you mean 'duration'?" },
        { "duration a < 16", "r:1:14: expected a time with its unit" },
        { "duration a < 1,5ms", "r:1:14: expected a time" },
        { "duration \xc3\xa9\nheap < 1K", "r:1:11: expected a limit" },
        { "duration draw all < 1ms", "a name with spaces goes in quotes" },
        { "duration a =< 1ms", "r:1:12: expected a limit" },
        { "duration a \xe2\x89\xa4 1ms", "write <= or >=" },
        { "duration \xe2\x80\x9c"
          "a\xe2\x80\x9d < 1ms",
          "r:1:10: unexpected" },
        { "p101 frame < 1ms", "r:1:1: expected a percentile" },
        { "period a between 2ms and 1ms", "r:1:26: the lower limit comes first" },
        { "counter a between 1 and 2K", "alike" },
        { "counter a < nan", "r:1:13: expected a number" },
        { "counter a < 1 000", "r:1:15: expected 'in'" },
        { "order a", "r:1:8: expected 'then'" },
        { "order a then a", "r:1:14: an event has one place" },
        { "mean order a then b", "takes no 'mean'" },
        { "frame < 1ms from 2s to 1s", "r:1:24: 'to' must lie after" },
        { "memory < 1M in thread a", "belongs to a process" },
        { "sql \"\"\"SELECT\n", "r:1:5: this text has no closing" },
        { "sql SELECT 1", "r:1:5: expected a query in quotes" },
        { "crash", "write 'no crash'" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        SCOPED(rules) rules = { 0 };
        assert_fails(rules_parse("r", bytes_of_string(cases[i][0]), &rules), cases[i][1]);
    }
}

static struct sonde_error *parse_trigger(const char *text)
{
    SCOPED(rule) rule = { 0 };
    TRY(rule_parse("--trigger", text, &rule));
    return rule_require_trigger(&rule);
}

static void a_trigger_is_what_one_plugin_can_judge(void **state)
{
    assert_ok(parse_trigger("max duration draw < 20ms in thread render"));
    assert_ok(parse_trigger("counter free_slots > 0"));
    assert_ok(parse_trigger("no crash"));
    assert_fails(parse_trigger("duration draw > 20ms"), "fires when it is broken");
    assert_fails(parse_trigger("p99 duration draw < 20ms"), "leave out the statistic");
    assert_fails(parse_trigger("leaked == 0"), "--trigger:1:1: a trigger takes");
    assert_fails(parse_trigger("no crash\nno crash"), "--trigger:2:1: give one rule");
}

static void judges_values_and_names(void **state)
{
    SCOPED(rule) rule = { 0 };
    assert_ok(rule_parse("r", "duration draw_* between 2ns and 4ns", &rule));
    assert_true(!rule_allows(&rule, 1) && rule_allows(&rule, 2) && rule_allows(&rule, 4) && !rule_allows(&rule, 5));
    assert_true(!rule_is_overdue(&rule, 1) && !rule_is_overdue(&rule, 4) && rule_is_overdue(&rule, 5));
    assert_true(rule_matches(&rule, "draw_sky") && !rule_matches(&rule, "redraw_sky"));
    assert_true(rule_is_crash(SIGSEGV) && !rule_is_crash(SIGTERM));
}

static void damaged_text_gives_rules_or_a_place(void **state)
{
    static const char replacements[] = "\"\n <=:#\\\xff";
    for (size_t at = 0; at < sizeof every_form - 1; at++) {
        for (size_t i = 0; i < sizeof replacements; i++) {
            uint8_t text[sizeof every_form];
            memcpy(text, every_form, sizeof text);
            text[at] = (uint8_t)replacements[i];
            SCOPED(rules) rules = { 0 };
            AUTO(sonde_error) err = rules_parse("r", (struct bytes){ text, text[at] ? sizeof text - 1 : at }, &rules);
            assert_true(err ? strncmp(err->message, "r:", 2) == 0 : rules.all.count > 0);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_every_form),
        cmocka_unit_test(reads_what_windows_saves),
        cmocka_unit_test(errors_give_line_and_column),
        cmocka_unit_test(a_trigger_is_what_one_plugin_can_judge),
        cmocka_unit_test(judges_values_and_names),
        cmocka_unit_test(damaged_text_gives_rules_or_a_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
