#include "common/buf.h"
#include "common/map.h"
#include "common/vec.h"
#include "tests/unit/unit.h"

static void map_agrees_with_an_array_under_random_changes(void **state)
{
    enum {
        KEYS = 500
    };
    uint64_t model[KEYS] = { 0 };
    SCOPED(map) map = { 0 };
    unsigned seed = 1;
    for (uint64_t step = 1; step <= 100000; step++) {
        size_t key = (size_t)rand_r(&seed) % KEYS;
        uint64_t *value = map_find(&map, key);
        assert_int_equal(value ? *value : 0, model[key]);
        if (rand_r(&seed) % 3) {
            assert_true(map_put(&map, key, step));
            model[key] = step;
        } else {
            assert_int_equal(map_remove(&map, key), model[key] != 0);
            model[key] = 0;
        }
    }
    size_t visited = 0, expected = 0;
    MAP_EACH(entry, &map) {
        assert_int_equal(entry->value, model[entry->key]);
        visited++;
    }
    for (size_t key = 0; key < KEYS; key++)
        expected += model[key] != 0;
    assert_int_equal(visited, expected);
    assert_int_equal(map.count, expected);
}

VEC_TYPE(int_vec, int)

static void vec_keeps_order_when_an_item_is_removed(void **state)
{
    SCOPED(int_vec) vec = { 0 };
    for (int i = 0; i < 100; i++)
        assert_true(vec_push(&vec, i));
    vec_remove(&vec, 0);
    int expected = 1;
    VEC_EACH(item, &vec)
        assert_int_equal(*item, expected++);
    assert_int_equal(expected, 100);
    assert_false(vec_reserve(&vec, SIZE_MAX / 2));
}

static void buf_remembers_a_failure(void **state)
{
    SCOPED(buf) buf = { 0 };
    buf_printf(&buf, "%200s", "x");
    assert_int_equal(strlen(buf_string(&buf)), 200);
    assert_null(buf_reserve(&buf, SIZE_MAX - 100));
    buf_append_string(&buf, "y");
    assert_true(buf.failed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(map_agrees_with_an_array_under_random_changes),
        cmocka_unit_test(vec_keeps_order_when_an_item_is_removed),
        cmocka_unit_test(buf_remembers_a_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
