#include "common/clock.h"
#include "common/text.h"
#include "server/grpc/wire.h"
#include "tests/unit/unit.h"

static uint64_t timeout_of(const char *text)
{
    uint64_t timeout = 0;
    assert_true(grpc_parse_timeout(bytes_of_string(text), &timeout));
    return timeout;
}

static void timeouts_have_digits_and_a_unit(void **state)
{
    assert_int_equal(timeout_of("7n"), 7);
    assert_int_equal(timeout_of("250m"), 250 * NS_PER_MS);
    assert_int_equal(timeout_of("2M"), 120 * NS_PER_S);
    assert_int_equal(timeout_of("99999999H"), GRPC_NO_TIMEOUT);
    static const char *const malformed[] = { "", "S", "5", "5s", "-5S", "1.5S", "1234567890n" };
    for (size_t i = 0; i < COUNT_OF(malformed); i++)
        assert_false(grpc_parse_timeout(bytes_of_string(malformed[i]), &(uint64_t){ 0 }));
}

static void a_status_message_is_a_valid_header_value(void **state)
{
    SCOPED(buf) out = { 0 };
    grpc_append_status_message(&out, " 5% of \xc3\xa9\r\n\xff ");
    assert_string_equal(buf_string(&out), "%205%25 of %C3%A9%0D%0A?%20");

    char spaces[10000] = { 0 };
    memset(spaces, ' ', sizeof spaces - 1);
    buf_clear(&out);
    grpc_append_status_message(&out, spaces);
    assert_in_range(out.size, 4000, 4200);
    assert_int_not_equal(out.data[out.size - 1], ' ');
}

static void only_protobuf_is_a_content_type(void **state)
{
    assert_true(grpc_is_content_type(bytes_of_string("application/grpc+proto; charset=utf-8")));
    assert_false(grpc_is_content_type(bytes_of_string("application/grpc-web")));
    assert_false(grpc_is_content_type((struct bytes){ 0 }));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(timeouts_have_digits_and_a_unit),
        cmocka_unit_test(a_status_message_is_a_valid_header_value),
        cmocka_unit_test(only_protobuf_is_a_content_type),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
