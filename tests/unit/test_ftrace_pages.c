// Pages and format files of kernels that the test machine is not: 32-bit, 16 KiB pages, binder, damage.
#include <stdio.h>

#include "common/file.h"
#include "plugins/ftrace/drain.h"
#include "plugins/support/bridge.h"
#include "tests/unit/fake_host.h"

#define COMMON_FIELDS                                                                                                  \
    "\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n"                                             \
    "\tfield:unsigned char common_flags;\toffset:2;\tsize:1;\tsigned:0;\n"                                             \
    "\tfield:unsigned char common_preempt_count;\toffset:3;\tsize:1;\tsigned:0;\n"                                     \
    "\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n"
#define FIELD(declaration, offset, size, is_signed)                                                                    \
    "\tfield:" declaration ";\toffset:" #offset ";\tsize:" #size ";\tsigned:" #is_signed ";\n"

enum {
    MARKER = 5,
    CPUS = 2,
};

struct common {
    uint16_t type;
    uint8_t flags, preempt_count;
    int32_t pid;
};

static struct kernel {
    struct fake_host *host;
    int fd;
    struct drain drain;
    struct page_layout layout;
    struct buf entries, pipes[CPUS];
    uint64_t lost;
    bool store_is_full;
    VEC(Pb__FtraceEvent *) events;
} kernel;

static bool host_define(const struct sonde_host *host, const void *payload, size_t size)
{
    host->emit(host, payload, size, 0);
    return true;
}

static bool host_renew(const struct sonde_host *host)
{
    return kernel.store_is_full;
}

static void host_loss(const struct sonde_host *host, uint64_t events)
{
    kernel.lost += events;
}

static void add_format(const char *path, int id, const char *common, const char *fields)
{
    char file[128];
    snprintf(file, sizeof file, "/tracing/events/%s/format", path);
    fake_host_write(kernel.host, file, "name: %s\nID: %d\nformat:\n%s\n%s\nprint fmt: \"%%d\", unparsable((\n",
                    strchr(path, '/') + 1, id, common, fields);
    assert_ok(plans_add(&kernel.drain.plans, kernel.fd, &kernel.layout, path, true));
}

static void boot(void **state, unsigned long_size, unsigned page_size)
{
    struct fake_host *host = *state;
    kernel = (struct kernel){ .host = host, .drain = DRAIN_INIT };
    host->table.define = host_define;
    host->table.renew = host_renew;
    host->table.loss = host_loss;
    fake_host_write(host, "/tracing/trace_clock", "local [boot]\n");
    fake_host_write(host, "/tracing/events/header_page",
                    "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n"
                    "\tfield: local_t commit;\toffset:8;\tsize:%u;\tsigned:1;\n"
                    "\tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;\n"
                    "\tfield: char data;\toffset:%u;\tsize:%u;\tsigned:0;\n",
                    long_size, 8 + long_size, page_size - 8 - long_size);
    kernel.fd = plugin_open_dir(&host->table, "/tracing");
    assert_ok(plan_page_layout(kernel.fd, &kernel.layout));
    assert_int_equal(kernel.layout.size, page_size);
    kernel.drain.output = (struct output){ &host->table, &kernel.drain.plans, .threshold = 64 * KIB };
}

static void boot_with_markers(void **state, unsigned page_size)
{
    boot(state, 8, page_size);
    add_format("ftrace/print", MARKER, COMMON_FIELDS, FIELD("unsigned long ip", 8, 8, 0) FIELD("char buf[]", 16, 0, 0));
}

static int shut_down(void **state)
{
    drain_deinit(&kernel.drain);
    close_fd(&kernel.fd);
    buf_deinit(&kernel.entries);
    for (int cpu = 0; cpu < CPUS; cpu++)
        buf_deinit(&kernel.pipes[cpu]);
    vec_deinit(&kernel.events);
    return fake_host_teardown(state);
}

static void put_word(uint32_t word)
{
    buf_append(&kernel.entries, &word, sizeof word);
}

static void put_header(uint32_t type, uint32_t delta)
{
    put_word(delta << 5 | type);
}

static void put_event(uint32_t delta, const void *event, size_t size)
{
    size_t padded = roundup(size, 4);
    put_header(padded > 112 ? 0 : (uint32_t)padded / 4, delta);
    if (padded > 112)
        put_word((uint32_t)padded + 4);
    buf_append(&kernel.entries, event, size);
    buf_append(&kernel.entries, "\0\0\0", padded - size);
}

static void put_marker(uint32_t delta, int32_t tid, const char *text)
{
    struct {
        struct common common;
        uint64_t ip;
        char text[6000];
    } event = { { MARKER, .pid = tid } };
    put_event(delta, &event, 16 + (size_t)snprintf(event.text, sizeof event.text, "%s", text) + 1);
}

// `missed` is as the kernel writes it where there is room. `extra` is added to the length in the header.
static void end_page(int cpu, uint64_t time, uint64_t missed, uint32_t extra)
{
    uint64_t commit = (kernel.entries.size + extra) | (missed ? ~UINT64_C(0) << 30 : 0);
    uint8_t *page = memset(buf_reserve(&kernel.pipes[cpu], kernel.layout.size), 0, kernel.layout.size);
    buf_append(&kernel.entries, &missed, missed ? kernel.layout.commit_size : 0);
    assert_true(kernel.layout.data_offset + kernel.entries.size <= kernel.layout.size);
    memcpy(page, &time, sizeof time);
    memcpy(page + 8, &commit, kernel.layout.commit_size);
    memcpy(page + kernel.layout.data_offset, kernel.entries.data, kernel.entries.size);
    kernel.pipes[cpu].size += kernel.layout.size;
    buf_clear(&kernel.entries);
}

static Pb__TracePluginResult *result(size_t index)
{
    return fake_host_record(kernel.host, &pb__trace_plugin_result__descriptor, index);
}

static void open_lanes(void)
{
    for (int cpu = 0; cpu < CPUS; cpu++) {
        char path[64];
        snprintf(path, sizeof path, "/tracing/per_cpu/cpu%d/trace_pipe_raw", cpu);
        fake_host_write(kernel.host, path, "%s", "");
        assert_ok(
            file_replace(kernel.fd, path + strlen("/tracing/"), kernel.pipes[cpu].data, kernel.pipes[cpu].size, 0600));
    }
    assert_ok(kernel_ring_init(&kernel.drain.own, kernel.fd, kernel.host->root));
    assert_ok(output_begin(&kernel.drain.output, &kernel.drain.own, false));
}

// Gives the events, batch by batch and CPU by CPU.
static Pb__FtraceEvent **drain_all(size_t expected)
{
    if (!kernel.drain.own.lanes.count)
        open_lanes();
    assert_ok(drain_finish(&kernel.drain, UINT64_MAX));
    for (size_t i = 0; i < kernel.host->records.count; i++) {
        const Pb__TracePluginResult *batch = result(i);
        for (size_t j = 0; j < batch->n_ftrace_cpu_detail; j++)
            for (size_t k = 0; k < batch->ftrace_cpu_detail[j]->n_event; k++)
                assert_true(vec_push(&kernel.events, batch->ftrace_cpu_detail[j]->event[k]));
    }
    if (expected != SIZE_MAX)
        assert_int_equal(kernel.events.count, expected);
    return kernel.events.items;
}

static void a_32_bit_kernel_has_shorter_longs_and_page_headers(void **state)
{
    boot(state, 4, 4096);
    add_format("sched/sched_switch", 20, COMMON_FIELDS,
               FIELD("char prev_comm[16]", 8, 16, 0) FIELD("pid_t prev_pid", 24, 4, 1) FIELD("int prev_prio", 28, 4, 1)
                   FIELD("long prev_state", 32, 4, 1) FIELD("char next_comm[16]", 36, 16, 0)
                       FIELD("pid_t next_pid", 52, 4, 1));
    add_format("raw_syscalls/sys_enter", 21, COMMON_FIELDS,
               FIELD("long id", 8, 4, 1) FIELD("unsigned long args[6]", 12, 24, 0));
    add_format("raw_syscalls/sys_exit", 22, COMMON_FIELDS, FIELD("long id", 8, 4, 1) FIELD("long ret", 12, 4, 1));
    add_format("ftrace/print", MARKER, COMMON_FIELDS, FIELD("unsigned long ip", 8, 4, 0) FIELD("char buf", 12, 0, 0));
    struct {
        struct common common;
        char prev_comm[16];
        int32_t prev_pid, prev_prio, prev_state;
        char next_comm[16];
        int32_t next_pid;
    } change = { { 20, .pid = 7 }, "render", 7, -1, 256, "sixteen-bytes-xx", 9 };
    put_event(1, &change, sizeof change);
    put_event(1, (uint32_t[]){ 21, 7, 4, 1, 2, 3, 4, 5, 0xfffffff0 }, 36);
    put_event(1, (int32_t[]){ 22, 7, 4, -2 }, 16);
    put_event(1, "\5\0\0\0\7\0\0\0addrE|7", 16);
    end_page(0, 100, 3, 0);

    Pb__FtraceEvent **events = drain_all(4);
    assert_int_equal(events[0]->sched_switch_format->prev_prio, -1);
    assert_int_equal(events[0]->sched_switch_format->prev_state, 256);
    assert_string_equal(events[0]->sched_switch_format->next_comm, "sixteen-bytes-xx");
    assert_int_equal(events[0]->sched_switch_format->next_pid, 9);
    assert_int_equal(events[1]->sys_enter_format->n_args, 6);
    assert_int_equal(events[1]->sys_enter_format->args[5], 0xfffffff0);
    assert_int_equal(events[2]->sys_exit_format->ret, -2);
    assert_string_equal(events[3]->print_format->buf, "E|7");
    assert_string_equal(events[3]->comm, "render");
    assert_int_equal(kernel.lost, 3);
}

static void a_16_kib_page_holds_events_beyond_4_kib(void **state)
{
    boot_with_markers(state, 16384);
    char text[5001] = "";
    memset(text, 'x', sizeof text - 1);
    for (int page = 0; page < 2; page++) {
        for (int i = 0; i < 3; i++)
            put_marker(1, 7, text);
        end_page(1, 100 + 100 * (uint64_t)page, 0, 0);
    }
    Pb__FtraceEvent **events = drain_all(6);
    assert_string_equal(events[5]->print_format->buf, text);
    assert_int_equal(events[5]->timestamp, 203);
}

static void time_extends_stamps_and_discarded_events_move_the_clock(void **state)
{
    boot_with_markers(state, 4096);
    const uint64_t top = UINT64_C(3) << 59;
    put_marker(5, 7, "first");
    put_header(30, 9);
    put_word(40);
    put_marker(0, 7, "extended");
    put_header(29, 100);
    put_word(12);
    put_word(0xffffffff);
    put_word(0xffffffff);
    put_marker(1, 7, "behind a discarded one");
    put_header(31, 2);
    put_word(77);
    put_marker(0, 7, "stamped");
    put_header(29, 0);
    put_word(0xffffffff);
    end_page(0, top + 1000, 0, 0);

    Pb__FtraceEvent **events = drain_all(4);
    assert_int_equal(events[0]->timestamp, top + 1005);
    assert_int_equal(events[1]->timestamp, top + 1014 + (UINT64_C(40) << 27));
    assert_int_equal(events[2]->timestamp, events[1]->timestamp + 101);
    assert_int_equal(events[3]->timestamp, top + (UINT64_C(77) << 27) + 2);
    assert_int_equal(kernel.lost, 0);
}

static void binder_events_follow_a_layout_with_extra_common_fields(void **state)
{
    boot(state, 8, 4096);
    const char *common = COMMON_FIELDS FIELD("unsigned char common_preempt_lazy_count", 8, 1, 0);
    add_format("binder/binder_transaction", 30, common,
               FIELD("int debug_id", 12, 4, 1) FIELD("int target_node", 16, 4, 1) FIELD("int to_proc", 20, 4, 1)
                   FIELD("int to_thread", 24, 4, 1) FIELD("int reply", 28, 4, 1) FIELD("unsigned int code", 32, 4, 0)
                       FIELD("unsigned int flags", 36, 4, 0));
    add_format("binder/binder_transaction_alloc_buf", 31, common,
               FIELD("int debug_id", 12, 4, 1) FIELD("size_t data_size", 16, 8, 0)
                   FIELD("size_t offsets_size", 24, 8, 0));
    add_format("binder/binder_transaction_received", 32, common, FIELD("int debug_id", 12, 4, 1));
    put_event(1, (uint32_t[]){ 30, 7, 1, 555, 12, 40, 41, 0, 0xff000001, 0x10 }, 40);
    put_event(1, (uint32_t[]){ 31, 7, 1, 555, 128, 1, 8, 0 }, 32);
    put_event(1, (uint32_t[]){ 32, 41, 1, 555 }, 16);
    end_page(0, 100, 0, 0);

    Pb__FtraceEvent **events = drain_all(3);
    const Pb__BinderTransactionFormat *call = events[0]->binder_transaction_format;
    assert_true(call->debug_id == 555 && call->target_node == 12 && call->to_proc == 40 && call->to_thread == 41);
    assert_true(!call->reply && call->code == 0xff000001 && call->flags == 0x10);
    assert_int_equal(events[1]->binder_transaction_alloc_buf_format->data_size, UINT64_C(1) << 32 | 128);
    assert_int_equal(events[2]->binder_transaction_received_format->debug_id, 555);
    assert_int_equal(events[2]->common_fields->pid, 41);
}

static void add_widget_format(void)
{
    add_format("vendor/sched_switch", 40, COMMON_FIELDS,
               FIELD("short level", 8, 2, 1) FIELD("u8 mac[2]", 10, 2, 0) FIELD("__data_loc char[] name", 12, 4, 0)
                   FIELD("__rel_loc char[] unit", 16, 4, 0) FIELD("__data_loc u32[] steps", 20, 4, 0)
                       FIELD("void * function", 24, 8, 0));
}

static void put_widget(uint32_t name_location)
{
    struct {
        struct common common;
        int16_t level;
        uint8_t mac[2];
        uint32_t name, unit, steps;
        uint64_t function;
        char texts[8];
        uint32_t step_values[2];
    } event = { { 40, .pid = 7 }, -3,     { 0, 0xab },  name_location, 3 << 16 | 16,
                8 << 16 | 40,     0x1010, "f\xffn\0mV", { 1, 70000 } };
    put_event(1, &event, sizeof event);
}

static void any_other_tracepoint_goes_out_with_its_named_fields(void **state)
{
    boot(state, 8, 4096);
    add_widget_format();
    put_widget(4 << 16 | 32);
    put_widget(0xffffffff);
    end_page(0, 100, 0, 0);

    Pb__FtraceEvent **events = drain_all(2);
    const Pb__TracepointDescription *description = result(1)->tracepoints[0];
    assert_string_equal(description->name, "vendor/sched_switch");
    assert_string_equal(description->fields[4]->name, "steps");
    assert_int_equal(description->fields[5]->kind, PB__TRACEPOINT_FIELD__KIND__ADDRESS);
    const Pb__TracepointEvent *values = events[0]->tracepoint;
    assert_true(values->id == description->id && values->numbers[0] == -3 && values->numbers[1] == 0x1010);
    assert_memory_equal(values->blobs[0].data, "\0\xab", 2);
    assert_string_equal(values->texts[0], "f?n");
    assert_string_equal(values->texts[1], "mV");
    assert_int_equal(values->arrays[0]->numbers[1], 70000);
    assert_string_equal(events[1]->tracepoint->texts[0], "");
}

static void a_new_generation_defines_everything_again(void **state)
{
    boot(state, 8, 4096);
    add_widget_format();
    fake_host_write(kernel.host, "/proc/kallsyms", "2000 T later\n1000 t handler\t[module]\n1008 D data\n");
    assert_ok(output_load_functions(&kernel.drain.output, kernel.host->root));
    kernel.drain.output.threshold = 1;
    kernel.store_is_full = true;
    put_widget(0);
    put_widget(0);
    end_page(0, 100, 0, 0);
    drain_all(2);
    for (size_t first = 0; first < 10; first += 5) {
        assert_int_equal(result(first)->n_clocks_detail, 6);
        assert_int_equal(result(first + 1)->n_tracepoints, 1);
        assert_string_equal(result(first + 2)->ftrace_cpu_stats[0]->trace_clock, "boot");
        assert_string_equal(result(first + 3)->symbols_detail[0]->symbol_name, "handler+0x10");
        assert_int_equal(result(first + 4)->n_ftrace_cpu_detail, 1);
    }
}

static void a_corrupt_page_is_counted_as_the_events_that_it_held(void **state)
{
    boot_with_markers(state, 4096);
    for (uint64_t page = 0; page < 3; page++) {
        put_marker(1, 7, "one");
        put_marker(1, 7, "two");
        end_page(0, 100 * page, 0, page == 1 ? 5000 : 0);
    }
    open_lanes();
    fake_host_write(kernel.host, "/tracing/per_cpu/cpu0/stats", "overrun: 0\nread events: 4\n");
    assert_int_equal(drain_all(4)[2]->timestamp, 201);
    assert_int_equal(kernel.lost, 2);
    assert_contains(&kernel.host->notes, "damaged page for CPU 0");
    assert_int_equal(result(3)->ftrace_cpu_detail[0]->overwrite, 2);
}

static void random_pages_give_only_records_that_decode(void **state)
{
    boot_with_markers(state, 4096);
    add_widget_format();
    for (uint64_t page = 0; page < 2000; page++) {
        for (int i = 0; i < 4; i++) {
            put_widget(4 << 16 | 32);
            put_marker(1, 7, "some text");
        }
        for (uint64_t i = 0; i < 8; i++) {
            uint64_t noise = hash_mix(page * 8 + i + 1);
            kernel.entries.data[noise % kernel.entries.size] = (uint8_t)(noise >> 40);
        }
        end_page((int)(page % CPUS), page, 0, 0);
    }
    drain_all(SIZE_MAX);
    assert_true(kernel.events.count > 8000 && kernel.lost > 0);
}

static void a_thread_born_on_one_cpu_has_its_name_and_process_on_another(void **state)
{
    boot_with_markers(state, 4096);
    add_format("task/task_newtask", 50, COMMON_FIELDS,
               FIELD("pid_t pid", 8, 4, 1) FIELD("char comm[4]", 12, 4, 0)
                   FIELD("unsigned long clone_flags", 16, 8, 0));
    add_format("task/task_rename", 51, COMMON_FIELDS, FIELD("char newcomm[4]", 8, 4, 0));
    fake_host_write_process(kernel.host, (struct fake_process){ .pid = 7, .comm = "app" });
    fake_host_write(kernel.host, "/proc/7/task/7/comm", "app\n");
    kernel.drain.threads.proc_fd = plugin_open_dir(&kernel.host->table, "/proc");
    assert_true(threads_scan(&kernel.drain.threads));
    put_event(10, "\62\0\0\0\7\0\0\0\10\0\0\0app\0\0\0\1\0\0\0\0", 24); // Thread 8, with CLONE_THREAD.
    put_event(20, "\63\0\0\0\10\0\0\0io\0", 12);
    put_event(20, "\62\0\0\0\7\0\0\0\10\0\0\0app\0\0\0\0\0\0\0\0", 24); // Its id again, for a process.
    end_page(1, 0, 0, 0);
    for (int i = 0; i < 3; i++)
        put_marker(20, 8, "here");
    end_page(0, 0, 0, 0);

    Pb__FtraceEvent **events = drain_all(6);
    assert_true(events[0]->tgid == 7 && strcmp(events[0]->comm, "app") == 0);
    assert_true(events[1]->tgid == 7 && strcmp(events[1]->comm, "io") == 0);
    assert_true(events[2]->tgid == 8 && strcmp(events[2]->comm, "app") == 0);
}

static void a_busy_thread_outlives_a_flood_of_others_in_bounded_memory(void **state)
{
    boot_with_markers(state, 4096);
    add_format("task/task_rename", 51, COMMON_FIELDS, FIELD("char newcomm[4]", 8, 4, 0));
    put_event(1, "\63\0\0\0\7\0\0\0ui\0", 12);
    for (int32_t tid = 100; tid <= 100000; tid++) {
        put_marker(1, tid % 100 ? tid : 7, "x");
        if (tid % 100 == 0)
            end_page(0, (uint64_t)tid, 0, 0);
    }
    Pb__FtraceEvent **events = drain_all(99902);
    assert_string_equal(events[99901]->comm, "ui");
    assert_true(kernel.drain.threads.recent.threads.count + kernel.drain.threads.older.threads.count <= 65536);
}

static void sweeps_forget_the_threads_that_have_exited_and_no_other(void **state)
{
    boot_with_markers(state, 4096);
    add_format("task/task_rename", 51, COMMON_FIELDS, FIELD("char newcomm[4]", 8, 4, 0));
    fake_host_write_process(kernel.host, (struct fake_process){ .pid = 7, .comm = "app" });
    struct threads *threads = &kernel.drain.threads;
    threads->proc_fd = plugin_open_dir(&kernel.host->table, "/proc");
    const struct plans *plans = &kernel.drain.plans;
    put_event(1, "\63\0\0\0\7\0\0\0ui\0", 12);
    end_page(0, 0, 0, 0);
    drain_all(1);
    for (int32_t tid = 100; tid < 20000; tid++) {
        int32_t event[] = { 51, tid, 0 };
        struct bytes bytes = { (const uint8_t *)event, sizeof event };
        assert_int_equal(threads_follow(threads, plans, plans_find(plans, bytes), bytes)->tid, tid);
        threads_sweep(threads);
        assert_non_null(map_find(&threads->recent.by_tid, (uint32_t)tid));
    }
    assert_true(threads->recent.threads.count < 2000);
    assert_int_equal(threads->recent.by_tid.count, threads->recent.threads.count);
    assert_string_equal(threads->recent.threads.items[*map_find(&threads->recent.by_tid, 7)].comm, "ui");
}

#define kernel_test(function) cmocka_unit_test_setup_teardown(function, fake_host_setup, shut_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        kernel_test(a_32_bit_kernel_has_shorter_longs_and_page_headers),
        kernel_test(a_16_kib_page_holds_events_beyond_4_kib),
        kernel_test(time_extends_stamps_and_discarded_events_move_the_clock),
        kernel_test(binder_events_follow_a_layout_with_extra_common_fields),
        kernel_test(any_other_tracepoint_goes_out_with_its_named_fields),
        kernel_test(a_new_generation_defines_everything_again),
        kernel_test(a_corrupt_page_is_counted_as_the_events_that_it_held),
        kernel_test(random_pages_give_only_records_that_decode),
        kernel_test(a_thread_born_on_one_cpu_has_its_name_and_process_on_another),
        kernel_test(a_busy_thread_outlives_a_flood_of_others_in_bounded_memory),
        kernel_test(sweeps_forget_the_threads_that_have_exited_and_no_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
