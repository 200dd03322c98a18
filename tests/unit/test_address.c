#include "common/base.h"
#include "proto/address.h"
#include "tests/unit/unit.h"

static void every_way_to_write_an_address_is_read(void **state)
{
    static const struct {
        const char *text, *host;
        uint16_t port;
        const char *numeric; // NULL for a name.
    } cases[] = {
        { "board", "board", DEFAULT_PORT },
        { "board:65535", "board", 65535 },
        { ":0", "", 0 },
        { "127.0.0.1:80", "127.0.0.1", 80, "127.0.0.1:80" },
        { "::1", "::1", DEFAULT_PORT, "[::1]:50051" },
        { "[::1]", "::1", DEFAULT_PORT, "[::1]:50051" },
        { "[2001:db8:0::7]:81", "2001:db8:0::7", 81, "[2001:db8::7]:81" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct host_port where;
        struct socket_address address;
        assert_ok(host_port_parse(cases[i].text, DEFAULT_PORT, &where));
        assert_string_equal(where.host, cases[i].host);
        assert_int_equal(where.port, cases[i].port);
        assert_int_equal(socket_address_from_numeric(&where, &address), cases[i].numeric != NULL);
        if (cases[i].numeric)
            assert_string_equal(socket_address_text(&address).text, cases[i].numeric);
    }
}

static void malformed_addresses_are_refused(void **state)
{
    struct host_port where;
    assert_fails(host_port_parse("[::1", 1, &where), "not an address");
    assert_fails(host_port_parse("[::1]80", 1, &where), "not an address");
    assert_fails(host_port_parse("board:", 1, &where), "the port of");
    assert_fails(host_port_parse("board:65536", 1, &where), "the port of");
    assert_fails(host_port_parse("board:-1", 1, &where), "the port of");
}

static void nothing_is_cut_short(void **state)
{
    char text[300] = { 0 };
    struct socket_address address;
    memset(text, 'x', 107);
    assert_ok(socket_address_from_path(text, &address));
    assert_string_equal(socket_address_text(&address).text + strlen("unix:"), text);
    memset(text, 'x', 108);
    assert_fails(socket_address_from_path(text, &address), "1 to 107 bytes");
    memset(text, 'x', 256);
    assert_fails(host_port_parse(text, 1, &(struct host_port){ 0 }), "not an address");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_way_to_write_an_address_is_read),
        cmocka_unit_test(malformed_addresses_are_refused),
        cmocka_unit_test(nothing_is_cut_short),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
