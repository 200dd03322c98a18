// --stats: the five polled plugins.
#include "client/cli/record/interval.h"
#include "client/cli/record/sources.h"
#include "proto/cpu.pb-c.h"
#include "proto/diskio.pb-c.h"
#include "proto/memory.pb-c.h"
#include "proto/network.pb-c.h"
#include "proto/process.pb-c.h"

enum {
    STATS,
    INTERVAL
};

struct stats {
    uint64_t interval;
};

static struct sonde_error *take_option(void *state, int option, const char *value)
{
    struct stats *stats = state;
    return option == INTERVAL ? interval_parse(value, &stats->interval) : NULL;
}

static struct sonde_error *add_plugins(void *state, struct plan *plan)
{
    const struct stats *stats = state;
    uint64_t interval = interval_or_default(stats->interval, plan);

    Pb__CpuConfig cpu = PB__CPU_CONFIG__INIT;
    cpu.report_process_info = true;
    TRY(plan_add_plugin(plan, "cpu-plugin", interval, &cpu.base));

    Pb__MemoryConfig memory = PB__MEMORY_CONFIG__INIT;
    memory.all_counters = true;
    memory.report_process_mem_info = plan_has_target(plan);
    TRY(plan_add_plugin(plan, "memory-plugin", interval, &memory.base));

    // Not PSS: it has the kernel walk the page tables of every process.
    Pb__ProcessConfig process = PB__PROCESS_CONFIG__INIT;
    process.report_process_tree = process.report_cpu = process.report_diskio = true;
    TRY(plan_add_plugin(plan, "process-plugin", interval, &process.base));

    Pb__DiskioConfig diskio = PB__DISKIO_CONFIG__INIT;
    diskio.report_io_stats = PB__DISKIO_CONFIG__IO_REPORT_TYPE__IO_REPORT;
    TRY(plan_add_plugin(plan, "diskio-plugin", interval, &diskio.base));

    Pb__NetworkConfig network = PB__NETWORK_CONFIG__INIT;
    return plan_add_plugin(plan, "network-plugin", interval, &network.base);
}

const struct source_family stats_family = {
    .help = "* --stats               CPU, memory, processes, disks and network, polled\n"
            "  --stats-interval T    how often (default: 500ms, and 200ms in a live view)\n",
    .options =
        (const struct option[]){
            { "stats", no_argument, NULL, STATS },
            { "stats-interval", required_argument, NULL, INTERVAL },
            { 0 },
        },
    .by_default = true,
    .state_size = sizeof(struct stats),
    .take_option = take_option,
    .add_plugins = add_plugins,
};
