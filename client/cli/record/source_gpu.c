// --gpu
#include "client/cli/record/interval.h"
#include "client/cli/record/sources.h"
#include "proto/gpu.pb-c.h"

enum {
    GPU,
    INTERVAL
};

static struct sonde_error *take_option(void *interval, int option, const char *value)
{
    return option == INTERVAL ? interval_parse(value, interval) : NULL;
}

static struct sonde_error *add_plugins(void *interval, struct plan *plan)
{
    Pb__GpuConfig config = PB__GPU_CONFIG__INIT;
    config.report_gpu_info = config.report_clients = true;
    return plan_add_plugin(plan, "gpu-plugin", interval_or_default(*(uint64_t *)interval, plan), &config.base);
}

const struct source_family gpu_family = {
    .help = "  --gpu                 load and frequency of GPUs; engine time and memory of processes\n"
            "  --gpu-interval T      how often (default: as for --stats)\n",
    .options =
        (const struct option[]){
            { "gpu", no_argument, NULL, GPU },
            { "gpu-interval", required_argument, NULL, INTERVAL },
            { 0 },
        },
    .state_size = sizeof(uint64_t),
    .take_option = take_option,
    .add_plugins = add_plugins,
};
