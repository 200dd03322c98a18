// --sched and --tracepoint: ftrace-plugin.
#include "client/cli/record/sources.h"
#include "common/clock.h"
#include "common/units.h"
#include "proto/ftrace.pb-c.h"

enum {
    SCHED,
    SYSCALLS,
    BLOCK_IO,
    TRACEPOINT,
    BUFFER,
};

// By option.
static char *const category_names[] = { "sched", "syscalls", "disk" };

struct kernel_flags {
    bool categories[COUNT_OF(category_names)];
    VEC(char *) tracepoints;
    uint64_t buffer_size;
};

static struct sonde_error *take_option(void *state, int option, const char *value)
{
    struct kernel_flags *flags = state;
    if (option == BUFFER)
        return units_parse_size(value, &flags->buffer_size);
    if (option == TRACEPOINT)
        return vec_push(&flags->tracepoints, (char *)value) ? NULL : sonde_error_no_memory();
    flags->categories[option] = true;
    return NULL;
}

static struct sonde_error *add_plugins(void *state, struct plan *plan)
{
    const struct kernel_flags *flags = state;
    char *categories[COUNT_OF(category_names)];
    Pb__TracePluginConfig config = PB__TRACE_PLUGIN_CONFIG__INIT;
    config.hitrace_categories = categories;
    for (size_t i = 0; i < COUNT_OF(category_names); i++)
        if (flags->categories[i])
            categories[config.n_hitrace_categories++] = category_names[i];
    if (!config.n_hitrace_categories && !flags->tracepoints.count)
        categories[config.n_hitrace_categories++] = category_names[SCHED];
    config.ftrace_events = flags->tracepoints.items;
    config.n_ftrace_events = flags->tracepoints.count;
    config.buffer_size_kb = (uint32_t)MIN(howmany(flags->buffer_size, KIB), UINT32_MAX);
    config.name_addresses = true;
    return plan_add_plugin(plan, "ftrace-plugin", NS_PER_S, &config.base);
}

static void deinit(void *state)
{
    struct kernel_flags *flags = state;
    vec_deinit(&flags->tracepoints);
}

const struct source_family ftrace_family = {
    .help = "  --sched               who ran and who waited, and programs' trace markers\n"
            "  --syscalls            the system calls of the target and what it starts, or of every process\n"
            "  --block-io            requests to block devices\n"
            "  --tracepoint EVENT    GROUP/NAME, with wildcards, or 'GROUP/NAME if FILTER'; repeats\n"
            "  --kernel-buffer SIZE  the kernel's buffer for those, on each CPU (default: up to 8M)\n",
    .options =
        (const struct option[]){
            { "sched", no_argument, NULL, SCHED },
            { "syscalls", no_argument, NULL, SYSCALLS },
            { "block-io", no_argument, NULL, BLOCK_IO },
            { "tracepoint", required_argument, NULL, TRACEPOINT },
            { "kernel-buffer", required_argument, NULL, BUFFER },
            { 0 },
        },
    .state_size = sizeof(struct kernel_flags),
    .take_option = take_option,
    .add_plugins = add_plugins,
    .deinit = deinit,
};
