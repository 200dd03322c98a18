#include <errno.h>

#include "common/clock.h"
#include "common/procfs.h"
#include "common/text.h"
#include "tests/unit/unit.h"

static void a_name_cannot_shift_the_columns_of_stat(void **state)
{
    const char *text = "42 (a) R (b\nc) S 7 42 42 0 -1 64 11 0 3 0 500 60 7 8 -100 -20 4 0 9000 8192 2 0 0\n";
    struct proc_stat stat;
    assert_true(proc_stat_parse(bytes_of_string(text), &stat));
    assert_string_equal(stat.comm, "a) R (b\nc");
    assert_int_equal(stat.state, 'S');
    assert_int_equal(stat.ppid, 7);
    assert_int_equal(stat.utime, 500);
    assert_int_equal(stat.cstime, 8);
    assert_int_equal(stat.threads, 4);
    assert_int_equal(stat.start_ticks, 9000);
    for (size_t size = 0; size < strlen(text) - strlen("2 0 0\n"); size++)
        assert_false(proc_stat_parse((struct bytes){ (const uint8_t *)text, size }, &stat));
}

static void keys_match_whole_and_only_at_the_start_of_a_line(void **state)
{
    struct bytes text = bytes_of_string("Name:\tPss: 1\nPss_Anon:  2 kB\nPss:   3 kB\nEmpty:\npgpgin 4");
    uint64_t value;
    assert_true(proc_number(text, "Pss", &value));
    assert_int_equal(value, 3);
    assert_true(proc_number(text, "pgpgin", &value));
    assert_int_equal(value, 4);
    assert_false(proc_number(text, "Empty", &value));
    assert_false(proc_number(text, "Anon", &value));
}

static void this_process_is_found_in_proc(void **state)
{
    skip_under_qemu_user();
    AUTO_FD self = open("/proc/self", O_RDONLY | O_DIRECTORY);
    struct proc_stat stat;
    assert_true(proc_stat_read(self, "stat", &stat));
    assert_int_equal(stat.pid, getpid());
    assert_in_range(proc_ticks_to_ns(stat.start_ticks), 1, clock_boottime());

    char name[4096];
    assert_true(proc_name_read(self, name, sizeof name));
    assert_string_equal(name, program_invocation_name);

    SCOPED(pid_vec) ids = { 0 };
    assert_true(proc_list_ids(self, "task", &ids));
    assert_int_equal(ids.count, stat.threads);
    assert_false(proc_list_ids(self, "absent", &ids));
    assert_int_equal(errno, ENOENT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_name_cannot_shift_the_columns_of_stat),
        cmocka_unit_test(keys_match_whole_and_only_at_the_start_of_a_line),
        cmocka_unit_test(this_process_is_found_in_proc),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
