#include "common/text.h"
#include "common/units.h"
#include "tests/unit/unit.h"

static void terminal_escapes_and_stray_bytes_become_visible(void **state)
{
    const char name[] = "a\x1b[2J\n\xff\xc2\x9bé";
    SCOPED(buf) out = { 0 };
    text_append_printable(&out, name, strlen(name));
    assert_string_equal(buf_string(&out), "a\\x1b[2J\\n\\xff\\u009bé");
}

static void repair_keeps_only_well_formed_utf8(void **state)
{
    char text[] = "é \xc0\x80 \xed\xa0\x80 \xe2\x82";
    text_repair_utf8(text, strlen(text));
    assert_string_equal(text, "é ?? ??? ??");
}

static void nearest_finds_typos_and_abbreviations(void **state)
{
    const char *const cases[][2] = { { "cpu-plugn", "cpu-plugin" }, { "memory", "memory-plugin" } };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct nearest nearest = { .wanted = cases[i][0] };
        nearest_offer(&nearest, "cpu-plugin");
        nearest_offer(&nearest, "memory-plugin");
        assert_string_equal(nearest.best, cases[i][1]);
        assert_true(nearest_is_close(&nearest));
    }
}

static void quantities_are_exact_and_need_a_unit(void **state)
{
    uint64_t value = 0;
    assert_ok(units_parse_duration("1.000000001s", &value));
    assert_int_equal(value, 1000000001);
    assert_ok(units_parse_size("1.5k", &value));
    assert_int_equal(value, 1536);
    assert_fails(units_parse_duration("10", &value), "such as 250ms");
    assert_fails(units_parse_duration("-1s", &value), "not a duration");
    assert_fails(units_parse_size("99999999999T", &value), "too large");
    assert_fails(units_parse_count("12x", 0, 99, &value), "from 0 to 99");
}

static void quantities_print_with_three_digits(void **state)
{
    assert_string_equal(units_duration(1250000).text, "1.25 ms");
    assert_string_equal(units_duration(187000000000).text, "3m 07s");
    assert_string_equal(units_size(1536).text, "1.50 KiB");
    assert_string_equal(units_count(1250000).text, "1,250,000");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(terminal_escapes_and_stray_bytes_become_visible),
        cmocka_unit_test(repair_keeps_only_well_formed_utf8),
        cmocka_unit_test(nearest_finds_typos_and_abbreviations),
        cmocka_unit_test(quantities_are_exact_and_need_a_unit),
        cmocka_unit_test(quantities_print_with_three_digits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
