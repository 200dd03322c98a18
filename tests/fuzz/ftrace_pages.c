// Pages of the kernel's ring buffer, through the drain into records. Each half of the input is one CPU's.
#include <stdio.h>

#include "plugins/ftrace/drain.h"
#include "plugins/support/bridge.h"
#include "tests/fuzz/host.h"
#include "tests/fuzz/mutate.h"

#define FIELD(declaration, offset, size) "\tfield:" declaration ";\toffset:" #offset ";\tsize:" #size ";\tsigned:1;\n"

// Their ids count from 1.
static const struct {
    const char *path, *fields;
} formats[] = {
    { "ftrace/print", FIELD("unsigned long ip", 8, 8) FIELD("char buf[]", 16, 0) },
    { "sched/sched_switch", FIELD("char prev_comm[16]", 8, 16) FIELD("pid_t prev_pid", 24, 4)
                                FIELD("long prev_state", 28, 8) FIELD("pid_t next_pid", 36, 4) },
    { "task/task_newtask",
      FIELD("pid_t pid", 8, 4) FIELD("char comm[16]", 12, 16) FIELD("unsigned long clone_flags", 32, 8) },
    { "task/task_rename", FIELD("__data_loc char[] newcomm", 8, 4) },
    { "raw_syscalls/sys_enter", FIELD("long id", 8, 8) FIELD("unsigned long args[3]", 16, 24) },
    { "sched/sched_blocked_reason", FIELD("pid_t pid", 8, 4) FIELD("void * caller", 16, 8) },
    { "other/event", FIELD("__rel_loc char[] text", 8, 4) FIELD("__data_loc u16[] numbers", 12, 4)
                         FIELD("void * function", 16, 8) FIELD("u8 bytes[3]", 24, 3) FIELD("u32 tail[]", 28, 0) },
};

static void write_text(const char *path, const char *text)
{
    fuzz_write(path, bytes_of_string(text));
}

// Small pages keep the inputs short. The formats are libtraceevent's to parse, so they are compiled only once.
static struct plans compile_plans(int dir_fd)
{
    write_text("trace_clock", "[boot]\n");
    write_text("proc/kallsyms", "0000000000000010 T first\n0000000000000100 t second\n0000000000010000 T last\n");
    write_text("events/header_page",
               FIELD(" u64 timestamp", 0, 8) FIELD(" local_t commit", 8, 8) FIELD(" char data", 16, 496));
    struct plans plans = { 0 };
    struct page_layout layout;
    REQUIRE(fuzz_accepts(plan_page_layout(dir_fd, &layout)));
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        char path[64], text[1024];
        snprintf(path, sizeof path, "events/%s/format", formats[i].path);
        snprintf(text, sizeof text, "name: event\nID: %zu\nformat:\n%s\n%s\nprint fmt: \"\"\n", i + 1,
                 FIELD("unsigned short common_type", 0, 2) FIELD("unsigned char common_flags", 2, 1)
                     FIELD("unsigned char common_preempt_count", 3, 1) FIELD("int common_pid", 4, 4),
                 formats[i].fields);
        write_text(path, text);
        REQUIRE(fuzz_accepts(plans_add(&plans, dir_fd, &layout, formats[i].path, true)));
    }
    return plans;
}

// In the drain, a page lies in memory of a whole page's size.
static void walk_page(struct bytes bytes, uint32_t long_size)
{
    AUTO_FREE uint8_t *copy = fuzz_copy(bytes);
    struct page page;
    page_open(&page, &(struct page_layout){ 4096, 8, long_size, 8 + long_size }, (struct bytes){ copy, bytes.size });
    while (page_next(&page))
        REQUIRE(page.event.data >= copy && page.event.size <= bytes.size - (size_t)(page.event.data - copy));
}

static void run(struct bytes input)
{
    static struct plans plans;
    struct fuzz_host host;
    fuzz_host_init(&host, "ftrace-plugin");
    host.renews = input.size % 2;
    AUTO_FD dir_fd = plugin_open_dir(&host.table, "/");
    if (!plans.by_id.count)
        plans = compile_plans(dir_fd);
    walk_page(input, 4);
    walk_page(input, 8);
    fuzz_write("per_cpu/cpu0/trace_pipe_raw", fuzz_take(&input, roundup(input.size / 2, 512)));
    fuzz_write("per_cpu/cpu1/trace_pipe_raw", input);

    SCOPED(drain) drain = DRAIN_INIT;
    drain.plans = plans;
    drain.output = (struct output){ &host.table, &plans, .threshold = 256 };
    REQUIRE(fuzz_accepts(output_load_functions(&drain.output, host.table.root)) &&
            fuzz_accepts(kernel_ring_init(&drain.own, dir_fd, host.table.root)) &&
            fuzz_accepts(output_begin(&drain.output, &drain.own, false)) &&
            fuzz_accepts(drain_finish(&drain, UINT64_MAX)));
    drain.plans = (struct plans){ 0 };
}

const struct fuzz_target ftrace_pages_target = { "ftrace_pages", run, mutate_words };
