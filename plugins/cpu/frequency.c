#include "plugins/cpu/frequency.h"

#include <stdio.h>

#include "common/procfs.h"

static int32_t read_khz(int dir_fd, const char *name, const char *fallback)
{
    int64_t khz;
    if (!proc_read_number(dir_fd, name, &khz) && !proc_read_number(dir_fd, fallback, &khz))
        return 0;
    return khz > 0 && khz <= INT32_MAX ? (int32_t)khz : 0;
}

bool cpu_frequency_read(int cpus_fd, size_t core, Pb__CpuCoreFrequency *frequency)
{
    pb__cpu_core_frequency__init(frequency);
    char path[48];
    snprintf(path, sizeof path, "cpu%zu/cpufreq", core);
    AUTO_FD dir_fd = openat(cpus_fd, path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir_fd < 0)
        return false;
    frequency->min_frequency_khz = read_khz(dir_fd, "cpuinfo_min_freq", "scaling_min_freq");
    frequency->max_frequency_khz = read_khz(dir_fd, "cpuinfo_max_freq", "scaling_max_freq");
    // Only root may read what the hardware says, and many drivers do not offer it.
    frequency->cur_frequency_khz = read_khz(dir_fd, "cpuinfo_cur_freq", "scaling_cur_freq");
    return frequency->min_frequency_khz || frequency->max_frequency_khz || frequency->cur_frequency_khz;
}
