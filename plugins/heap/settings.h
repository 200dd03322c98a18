// NativeHookConfig, checked and with its implications drawn.
#pragma once

#include <sonde/plugin.h>

#include "common/error.h"
#include "plugins/heap/record.h"
#include "proto/native_hook.pb-c.h"

struct heap_options {
    struct heap_settings agent;
    size_t ring_size;
    uint64_t statistics_interval; // Nanoseconds, like the next. 0: single events.
    uint64_t matching_interval;
    bool backs_off, is_offline, names_scripts;
    uint32_t max_script_depth;
};

// Changes `config` into the one that is in effect, and tells the user what it leaves aside.
struct sonde_error *heap_options_read(const struct sonde_host *host, Pb__NativeHookConfig *config,
                                      struct heap_options *ret);
