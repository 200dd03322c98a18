#include "common/sha256.h"
#include "proto/htrace_hash.h"
#include "tests/unit/unit.h"

static void any_split_gives_the_hash_of_the_whole(void **state)
{
    uint8_t data[700];
    for (size_t i = 0; i < sizeof data; i++)
        data[i] = (uint8_t)(i * i / 3);
    char expected[SHA256_HEX_SIZE], found[SHA256_HEX_SIZE];
    sha256_hex((struct bytes){ data, sizeof data }, expected);
    for (size_t step = 1; step <= sizeof data; step++) {
        mbedtls_sha256_context context;
        sha256_begin(&context);
        for (size_t at = 0; at < sizeof data; at += step)
            htrace_hash_update(&context, data + at, MIN(step, sizeof data - at));
        sha256_finish_hex(&context, found);
        assert_string_equal(found, expected);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_split_gives_the_hash_of_the_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
