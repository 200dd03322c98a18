// Clock frequencies of the cores, from cpufreq.
#pragma once

#include "common/base.h"
#include "proto/cpu.pb-c.h"

// `cpus_fd` is /sys/devices/system/cpu. What cannot be read stays 0; false if that is everything.
bool cpu_frequency_read(int cpus_fd, size_t core, Pb__CpuCoreFrequency *frequency);
