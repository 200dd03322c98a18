// The files of /proc and /sys, through the plugins that poll them.
//
// The first part names the plugin. Each other is a path and, from its second line on, that file; or else a sample.
#include <sys/stat.h>

#include "common/procfs.h"
#include "plugins/builtin.h"
#include "plugins/support/poller.h"
#include "tests/fuzz/host.h"
#include "tests/fuzz/mutate.h"

static const struct {
    const struct sonde_plugin *plugin;
    const char *config;
} setups[] = {
    { &cpu_plugin, "report_process_info: true" },
    { &diskio_plugin, "report_io_stats: IO_REPORT_EX" },
    { &gpu_plugin, "" },
    { &memory_plugin, "all_counters: true report_process_tree: true report_process_mem_info: true "
                      "report_app_mem_info: true report_smaps_mem_info: true" },
    { &network_plugin, "" },
    { &process_plugin, "report_process_tree: true report_cpu: true report_diskio: true report_pss: true" },
    { &xpower_plugin, "" },
};

// An input writes no others.
// clang-format off
static const char *const paths[] = {
    "proc/7/cmdline", "proc/7/fdinfo/3", "proc/7/io", "proc/7/oom_score_adj", "proc/7/smaps", "proc/7/smaps_rollup",
    "proc/7/stat", "proc/7/status", "proc/7/task/7/stat", "proc/diskstats", "proc/meminfo", "proc/net/dev", "proc/stat",
    "proc/uptime", "proc/vmstat", "sys/block/zram0/mm_stat",
    "sys/class/devfreq/a.gpu/cur_freq", "sys/class/devfreq/a.gpu/load", "sys/class/drm/card0/device/gpu_busy_percent",
    "sys/class/hwmon/hwmon0/energy1_input", "sys/class/hwmon/hwmon0/in0_input", "sys/class/hwmon/hwmon0/name",
    "sys/class/hwmon/hwmon0/power1_input", "sys/class/power_supply/a/capacity", "sys/class/power_supply/a/charge_now",
    "sys/class/power_supply/a/current_now", "sys/class/power_supply/a/energy_now", "sys/class/power_supply/a/status",
    "sys/class/power_supply/a/type", "sys/class/power_supply/a/voltage_now",
    "sys/class/powercap/intel-rapl:0/energy_uj", "sys/class/powercap/intel-rapl:0/max_energy_range_uj",
    "sys/class/powercap/intel-rapl:0/name", "sys/class/thermal/thermal_zone0/temp",
    "sys/class/thermal/thermal_zone0/type",
};
// clang-format on

static struct sonde_target target = { .pid = 7, .proc_fd = -1 };

static size_t give_target(const struct sonde_host *host, const struct sonde_target *const **ret)
{
    static const struct sonde_target *const targets[] = { &target };
    *ret = targets;
    return host->is_targeted(host);
}

static void poll_files(const struct sonde_plugin *plugin, const char *config, struct bytes input)
{
    static uint64_t written = UINT64_MAX;
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (written >> i & 1)
            fuzz_write(paths[i], bytes_of_string(""));
    written = 0;
    struct fuzz_host host;
    fuzz_host_init(&host, plugin->name);
    host.table.targets = give_target;
    host.is_flight_recorder = true;
    host.is_targeted = plugin != &network_plugin; // It would ask the real kernel for a target's sockets.
    AUTO_FD root_fd = open(fuzz_folder(), O_PATH | O_CLOEXEC);
    AUTO_FD proc_fd = openat(root_fd, "proc/7", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    target.proc_fd = proc_fd;
    if (mkdirat(proc_fd, "fd", 0700) == 0)
        REQUIRE(symlinkat("/dev/dri/renderD128", proc_fd, "fd/3") == 0);
    void *state = NULL;
    for (int samples = 0; input.size && samples < 4;) {
        struct bytes part = fuzz_take_part(&input), path = { 0 };
        proc_next_line(&part, &path);
        size_t index = 0;
        while (index < COUNT_OF(paths) && !bytes_equal_string(path, paths[index]))
            index++;
        if (index < COUNT_OF(paths)) {
            fuzz_write(paths[index], part);
            written |= UINT64_C(1) << index;
        } else if ((!state && !(state = fuzz_host_start(&host, plugin, config))) || poller_sample(state)) {
            break;
        } else {
            samples++;
        }
    }
    if (state)
        plugin->stop(state);
}

static void run(struct bytes input)
{
    struct bytes name = fuzz_take_part(&input);
    for (size_t i = 0; i < COUNT_OF(setups); i++)
        if (bytes_equal_string(name, setups[i].plugin->name))
            poll_files(setups[i].plugin, setups[i].config, input);
}

const struct fuzz_target procfs_target = { "procfs", run, mutate_text };
