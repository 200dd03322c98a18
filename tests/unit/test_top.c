#include <locale.h>

#include "client/cli/top/keys.h"
#include "client/cli/top/listing.h"
#include "client/cli/top/panels.h"
#include "common/text.h"
#include "proto/cpu.pb-c.h"
#include "proto/diskio.pb-c.h"
#include "proto/memory.pb-c.h"
#include "proto/network.pb-c.h"
#include "proto/process.pb-c.h"
#include "proto/textproto.h"
#include "tests/unit/unit.h"

#define assert_near(value, wanted) assert_true(fabs((value) - (wanted)) < 1e-6)

static void sample(struct model *model, enum model_source source, uint64_t second, const char *text)
{
    static const ProtobufCMessageDescriptor *const types[] = {
        [MODEL_CPU] = &pb__cpu_data__descriptor,           [MODEL_MEMORY] = &pb__memory_data__descriptor,
        [MODEL_PROCESSES] = &pb__process_data__descriptor, [MODEL_DISK] = &pb__diskio_data__descriptor,
        [MODEL_NETWORK] = &pb__network_datas__descriptor,
    };
    AUTO_PB(ProtobufCMessage) message = NULL;
    assert_ok(textproto_parse(types[source], "sample", bytes_of_string(text), NULL, &message));
    SCOPED(buf) payload = { 0 };
    message_pack(message, &payload);
    struct sonde_record record = {
        .name = model_source_name(source),
        .payload = public_bytes(buf_bytes(&payload)),
        .boottime = second * NS_PER_S,
    };
    assert_ok(model_add(model, &record));
}

#define CORE(number, busy, all)                                                                                        \
    "cores { cpu_core: " #number " system_cpu_time_ms: " #busy " system_boot_time_ms: " #all " } "
#define PROCESS(pid, name, start, ms)                                                                                  \
    "processesinfo { pid: " #pid " name: '" name "' start_time: " #start " cpuinfo { own_cpu_time_ms: " #ms " } } "
#define INTERFACE(name, in) "details { type: '" name "' rx_bytes: " #in " } "

static void a_core_has_a_load_from_its_second_sample(void **state)
{
    SCOPED(model) model = { 0 };
    sample(&model, MODEL_CPU, 10, "cpu_usage_info {" CORE(0, 100, 1000) CORE(2, 0, 1000) CORE(3, 900, 1000) "}");
    assert_true(isnan(history_at(&model.cpu, 0)));
    sample(&model, MODEL_CPU, 11, "cpu_usage_info {" CORE(1, 7, 9) CORE(2, 250, 2000) CORE(3, 5, 2000) "}");
    assert_true(isnan(model.cores.items[0].load)); // It has come online.
    assert_near(model.cores.items[1].load, 25);
    assert_true(isnan(model.cores.items[2].load)); // Its counter went back.
    assert_near(history_at(&model.cpu, 0), 25);
}

static void a_reused_pid_is_another_process(void **state)
{
    SCOPED(model) model = { 0 };
    sample(&model, MODEL_PROCESSES, 10, PROCESS(1, "a", 5, 1000) PROCESS(2, "b", 5, 100) PROCESS(3, "c", 5, 900));
    sample(&model, MODEL_PROCESSES, 12,
           PROCESS(1, "a", 5, 4000) PROCESS(2, "new", 11000000000, 500) PROCESS(3, "c", 5, 10)
               PROCESS(4, "was hidden", 5, 9000));
    const struct task *tasks = model.processes.now.items;
    assert_near(tasks[0].cpu, 150);
    assert_true(isnan(tasks[0].read_rate));
    assert_near(tasks[1].cpu, 25);
    assert_true(isnan(tasks[2].cpu));
    assert_true(isnan(tasks[3].cpu));
    assert_null(tasks_find(&model.processes, (struct task_key){ 2, 5 }));
}

static void loopback_and_new_or_reset_interfaces_add_nothing(void **state)
{
    SCOPED(model) model = { 0 };
    sample(&model, MODEL_NETWORK, 10,
           "network_system_info {" INTERFACE("lo", 0) INTERFACE("eth0", 100) INTERFACE("usb0", 900) "}");
    sample(&model, MODEL_NETWORK, 12,
           "network_system_info {" INTERFACE("lo", 999) INTERFACE("tun0", 5000) INTERFACE("usb0", 1)
               INTERFACE("eth0", 700) "}");
    assert_near(history_at(&model.network.in, 0), 300);
    assert_true(isnan(history_at(&model.network.in, 1)));
    assert_string_equal(model.network.busiest, "eth0");
}

static void a_disk_total_that_falls_gives_no_rate(void **state)
{
    SCOPED(model) model = { 0 };
    sample(&model, MODEL_DISK, 10, "rd_sectors_kb: 10 wr_sectors_kb: 10");
    sample(&model, MODEL_DISK, 14, "rd_sectors_kb: 18 wr_sectors_kb: 2");
    assert_near(history_at(&model.disk.in, 0), 2048);
    assert_true(isnan(history_at(&model.disk.out, 0)));
}

static void used_memory_is_what_is_not_available(void **state)
{
    SCOPED(model) model = { 0 };
    sample(&model, MODEL_MEMORY, 1,
           "meminfo { key: PMEM_MEM_TOTAL value: 100 } meminfo { key: PMEM_MEM_AVAILABLE value: 60 }"
           "meminfo { key: PMEM_SWAP_TOTAL value: 8 } meminfo { key: PMEM_SWAP_FREE value: 9 }");
    assert_int_equal(model.memory.used, 40 * KIB);
    assert_int_equal(model.memory.swap_used, 0);
}

static void assert_order(struct listing *listing, const struct model *model, const char *pids)
{
    assert_ok(listing_update(listing, model, false));
    SCOPED(buf) order = { 0 };
    VEC_EACH(row, &listing->rows)
        buf_printf(&order, "%d", (*row)->key.id);
    assert_string_equal(buf_string(&order), pids);
}

static void the_list_is_filtered_and_has_the_unknown_last(void **state)
{
    SCOPED(model) model = { 0 };
    sample(&model, MODEL_PROCESSES, 10, PROCESS(2, "Web", 5, 0) PROCESS(3, "db", 5, 0));
    sample(&model, MODEL_PROCESSES, 11, PROCESS(1, "webd", 5, 9) PROCESS(2, "Web", 5, 10) PROCESS(3, "db", 5, 20));
    SCOPED(listing) listing = { .sort = COLUMN_CPU };
    assert_order(&listing, &model, "321");
    listing.reversed = true;
    assert_order(&listing, &model, "231");
    strcpy(listing.filter, "WEB");
    assert_order(&listing, &model, "21");
    strcpy(listing.filter, "3");
    assert_order(&listing, &model, "3");
}

static void assert_field(bool has_unicode, const char *text, int width, const char *wanted)
{
    SCOPED(canvas) canvas = { .has_unicode = has_unicode };
    assert_ok(canvas_reset(&canvas, width, 1));
    pen_field(&(struct pen){ &canvas, 0, 0, width }, STYLE_PLAIN, text, width, false);
    SCOPED(buf) row = { 0 };
    VEC_EACH(cell, &canvas.cells)
        buf_append_string(&row, cell->text);
    assert_string_equal(buf_string(&row), wanted);
}

static void names_are_measured_and_made_harmless(void **state)
{
    assert_non_null(setlocale(LC_CTYPE, "C.UTF-8"));
    assert_field(true, "日本語", 7, "日本語 ");
    assert_field(true, "日本語", 4, "日 …");
    assert_field(true, "e\u0301x", 3, "e\u0301x ");
    assert_field(true, "\033[2J\xff", 11, "\\x1b[2J\\xff");
    assert_field(false, "日本語 text", 5, "??? ~");
}

static void panels_leave_room_for_the_list_at_any_size(void **state)
{
    SCOPED(model) model = { 0 };
    SCOPED(canvas) canvas = { 0 };
    for (int cores = 0; cores <= 2000; cores = 3 * cores + 1) {
        while (model.cores.count < (size_t)cores)
            assert_true(vec_push(&model.cores, (struct core){ .number = cores, .load = 50, .khz = 600000 }));
        for (struct area area = { .width = 1 }; area.width < 150; area.width += 1 + area.width / 4) {
            for (area.height = 1; area.height < 60; area.height += 1 + area.height / 4) {
                assert_ok(canvas_reset(&canvas, area.width, area.height));
                assert_in_range(panels_draw(&canvas, area, &model), 0, area.height * 3 / 5);
            }
        }
    }
}

static void a_split_escape_sequence_waits_for_its_rest(void **state)
{
    struct key key;
    struct bytes input = bytes_of_string("\033[6~\033OA\033[1;5Zé\033");
    const uint32_t wanted[] = { KEY_PAGE_DOWN, KEY_UP, KEY_UNKNOWN, 0xe9 };
    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        assert_true(keys_next(&input, false, &key));
        assert_int_equal(key.code, wanted[i]);
    }
    assert_false(keys_next(&input, false, &key));
    assert_true(keys_next(&input, true, &key));
    assert_int_equal(key.code, KEY_ESCAPE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_core_has_a_load_from_its_second_sample),
        cmocka_unit_test(a_reused_pid_is_another_process),
        cmocka_unit_test(loopback_and_new_or_reset_interfaces_add_nothing),
        cmocka_unit_test(a_disk_total_that_falls_gives_no_rate),
        cmocka_unit_test(used_memory_is_what_is_not_available),
        cmocka_unit_test(the_list_is_filtered_and_has_the_unknown_last),
        cmocka_unit_test(names_are_measured_and_made_harmless),
        cmocka_unit_test(panels_leave_room_for_the_list_at_any_size),
        cmocka_unit_test(a_split_escape_sequence_waits_for_its_rest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
