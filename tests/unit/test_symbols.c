// ELF files, symbol tables, perf maps and address spaces.
#include <sys/mman.h>

#include "common/file.h"
#include "common/hash.h"
#include "common/stack/live.h"
#include "common/stack/perf_map.h"
#include "common/text.h"
#include "tests/own_frame.h"
#include "tests/unit/unit.h"

static OWN_FRAME int known_function(int value)
{
    return value * 7 + 1;
}

static void a_program_gives_its_names_and_its_build_id(void **state)
{
    AUTO_FD fd = open("/proc/self/exe", O_RDONLY);
    AUTO(elf_file) file = NULL;
    assert_ok(elf_file_read(fd, &file));
    struct unwind_tables loaded;
    uintptr_t bias;
    assert_true(live_tables_find((uintptr_t)known_function, &loaded, &bias));
    uint64_t start = ((uintptr_t)known_function & ~(uintptr_t)1) - bias;

    struct symbol symbol = elf_file_function(file, start + 2);
    assert_string_equal(symbol.name, "known_function");
    assert_int_equal(symbol.start, start);
    assert_in_range(elf_file_build_id(file).size, 8, 32);
    assert_int_equal(elf_file_unwind_tables(file)->arch, STACK_ARCH_NATIVE);
}

static void what_is_no_elf_file_is_refused(void **state)
{
    AUTO(elf_file) file = NULL;
    AUTO_FD device = open("/dev/null", O_RDONLY);
    assert_fails(elf_file_read(device, &file), "not a regular file");
    assert_fails(elf_file_read_image(bytes_of_string("#!/bin/sh\n"), &file), "not an ELF file");
    assert_fails(elf_file_read_image((struct bytes){ 0 }, &file), "not an ELF file");
}

static uint32_t next_random(void)
{
    static uint64_t state = 1;
    return (uint32_t)hash_mix(state++);
}

static size_t count_rules(const struct unwind_tables *tables, uint64_t from, uint64_t to, uint64_t step)
{
    size_t count = 0;
    for (uint64_t address = from; address < to; address += step)
        count += unwind_rule_find(tables, address, address / step % 3).kind != UNWIND_NO_RULE;
    return count;
}

static void damaged_files_lose_parts_but_do_no_harm(void **state)
{
    SCOPED(buf) whole = { 0 };
    SCOPED(buf) copy = { 0 };
    assert_ok(file_read(AT_FDCWD, "/bin/true", 16 * MIB, &whole));
    size_t opened = 0, rules = 0;
    for (int round = 0; round < 400; round++) {
        buf_clear(&copy);
        buf_append(&copy, whole.data, whole.size);
        // The headers, at either end, get most of it.
        for (int hit = 0; hit < 30; hit++) {
            size_t near = next_random() % 2048, places[] = { near, copy.size - 1 - near, next_random() % copy.size };
            copy.data[places[hit % 3]] = (uint8_t)next_random();
        }
        AUTO_FD fd = memfd_create("damaged", 0);
        assert_true(file_write_all(fd, copy.data, round % 8 ? copy.size : next_random() % copy.size));
        AUTO(elf_file) file = NULL;
        AUTO(sonde_error) err = elf_file_read(fd, &file);
        if (err)
            continue;
        opened++;
        rules += count_rules(elf_file_unwind_tables(file), 0, whole.size, 97);
        for (uint64_t address = 0; address < whole.size; address += 97)
            assert_true(elf_file_function(file, address).start <= address);
    }
    assert_true(opened > 100 && rules > 100);
}

static void damaged_unwind_tables_do_no_harm(void **state)
{
    AUTO_FD fd = open("/bin/true", O_RDONLY);
    AUTO(elf_file) file = NULL;
    assert_ok(elf_file_read(fd, &file));
    struct unwind_tables tables = *elf_file_unwind_tables(file);
    size_t size = tables.eh_frame.size, before = count_rules(&tables, 0, 64 * KIB, 31), after = 0;
    if (size < 100)
        skip(); // /bin/true has no .eh_frame on 32-bit ARM.
    AUTO_FREE uint8_t *damaged = malloc(size);
    for (int round = 0; round < 300; round++) {
        memcpy(damaged, elf_file_unwind_tables(file)->eh_frame.data, size);
        for (size_t hit = 0; hit < size / 16; hit++)
            damaged[next_random() % size] = (uint8_t)next_random();
        tables.eh_frame.data = damaged;
        after += count_rules(&tables, 0, 64 * KIB, 31);

        // The same bytes, as ARM's tables and code.
        struct unwind_section noise = { damaged, size, 0 };
        struct unwind_tables arm = { STACK_ARCH_ARM, .exidx = noise, .extab = noise, .code = noise };
        count_rules(&arm, 0, size, 62);
    }
    assert_in_range(after, 1, 300 * before - 1);
}

static void a_neighbour_never_lends_its_name(void **state)
{
    SCOPED(symbol_table) table = { 0 };
    assert_true(symbol_table_add(&table, 0x200, 0x10, bytes_of_string("__libc_alias"), SYMBOL_GLOBAL));
    assert_true(symbol_table_add(&table, 0x200, 0x10, bytes_of_string("alias"), SYMBOL_WEAK));
    assert_true(symbol_table_add(&table, 0x100, 0x40, bytes_of_string("outer"), SYMBOL_GLOBAL));
    assert_true(symbol_table_add(&table, 0x110, 0x08, bytes_of_string("inner"), SYMBOL_LOCAL));
    symbol_table_sort(&table);
    assert_string_equal(symbol_table_find(&table, 0x112).name, "inner");
    assert_string_equal(symbol_table_find(&table, 0x13f).name, "outer");
    assert_string_equal(symbol_table_find(&table, 0x200).name, "alias");
    assert_null(symbol_table_find(&table, 0x140).name);
    assert_null(symbol_table_find(&table, 0xff).name);
}

static void kallsyms_gives_functions_unless_its_addresses_are_hidden(void **state)
{
    SCOPED(symbol_table) table = { 0 };
    SCOPED(symbol_table) hidden = { 0 };
    assert_true(symbol_table_read_kallsyms(&table, bytes_of_string("ffffffffc0001000 t probe\t[e1000]\n"
                                                                   "ffffffff81000000 T schedule\n"
                                                                   "\nnonsense\n"
                                                                   "ffffffff81000100 T vfs_read\n"
                                                                   "ffffffff82000000 D jiffies\n")));
    assert_string_equal(symbol_table_find(&table, 0xffffffff810000ff).name, "schedule");
    assert_string_equal(symbol_table_find(&table, 0xffffffffc0001004).name, "probe");
    assert_null(symbol_table_find(&table, 0xffffffff82000000).name);
    assert_true(symbol_table_read_kallsyms(&hidden, bytes_of_string("0000000000000000 T schedule\n")));
    assert_int_equal(hidden.entries.count, 0);
}

static void a_later_line_of_a_perf_map_wins_and_half_a_line_waits(void **state)
{
    SCOPED(perf_map) map = { 0 };
    struct bytes text = bytes_of_string("1000 100 JS:*old a.js:1\nbad\n0x1040 0x10 new one\n2000 10 cu");
    assert_int_equal(perf_map_read(&map, text), text.size - strlen("2000 10 cu"));
    assert_string_equal(perf_map_find(&map, 0x1044).name, "new one");
    assert_string_equal(perf_map_find(&map, 0x1050).name, "JS:*old a.js:1");
    assert_int_equal(perf_map_find(&map, 0x1050).start, 0x1000);
    assert_null(perf_map_find(&map, 0x2000).name);
}

static void a_mapping_replaces_what_it_covers_and_leaves_a_copy_alone(void **state)
{
    SCOPED(address_space) space = { 0 };
    SCOPED(address_space) child = { 0 };
    int a, b;
    assert_true(address_space_map(&space, (struct mapping){ 0x1000, 0x4000, 0, &a }));
    assert_true(address_space_copy(&child, &space));
    assert_true(address_space_map(&space, (struct mapping){ 0x2000, 0x3000, 0x1000, &a }));
    assert_int_equal(space.version, child.version);
    assert_true(address_space_map(&space, (struct mapping){ 0x2000, 0x3000, 0, &b }));
    assert_int_not_equal(space.version, child.version);
    assert_ptr_equal(address_space_find(&space, 0x1fff)->module, &a);
    assert_ptr_equal(address_space_find(&space, 0x2000)->module, &b);
    assert_int_equal(address_space_find(&space, 0x3000)->offset, 0x2000);
    assert_ptr_equal(address_space_find(&child, 0x2000)->module, &a);
    assert_null(address_space_find(&space, 0x4000));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_program_gives_its_names_and_its_build_id),
        cmocka_unit_test(what_is_no_elf_file_is_refused),
        cmocka_unit_test(damaged_files_lose_parts_but_do_no_harm),
        cmocka_unit_test(damaged_unwind_tables_do_no_harm),
        cmocka_unit_test(a_neighbour_never_lends_its_name),
        cmocka_unit_test(kallsyms_gives_functions_unless_its_addresses_are_hidden),
        cmocka_unit_test(a_later_line_of_a_perf_map_wins_and_half_a_line_waits),
        cmocka_unit_test(a_mapping_replaces_what_it_covers_and_leaves_a_copy_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
