// Decides where taps are needed: on the threads of targets as they appear, or on every CPU as it comes online.
#pragma once

#include "plugins/perf/collector.h"

struct follower {
    struct collector *collector;
    struct map seen;    // A hash of a target's pid and start time, to how often its threads have been listed.
    int32_t learned_to; // For the whole system: the processes up to this pid have been looked up.
    bool has_started;
};

void follower_deinit(struct follower *follower);

// Call it at the start, and then regularly. It drains the collector.
struct sonde_error *follower_update(struct follower *follower);
