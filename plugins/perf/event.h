// One thing to sample: from its name to the perf_event_attr that this kernel accepts.
#pragma once

#include <linux/perf_event.h>

#include "common/error.h"
#include "common/stack/arch.h"
#include "proto/perf.pb-c.h"

enum {
    EVENT_DEFAULT_FREQUENCY = 499, // Prime, so that it keeps step with no timer.
};

struct perf_event {
    char name[128];
    struct perf_event_attr attr;
    Pb__PerfConfig__CallGraph call_graph;
    bool is_off_cpu;
};

// Sets the name, the type, the config and the modes. `root` is the host's, or NULL if tracepoints are not granted.
struct sonde_error *perf_event_parse(const char *root, const char *name, struct perf_event *ret);

// Sets what a sample holds. The rate must be set by then.
void perf_event_choose_fields(struct perf_event *event, Pb__PerfConfig__CallGraph call_graph, uint32_t stack_bytes);

enum stack_arch perf_event_kernel_arch(void);

bool perf_event_is_hardware(const struct perf_event *event);
bool perf_event_counts_time(const struct perf_event *event);

// The type of the PMU that serves `cpu` on a machine with several kinds of core; 0 on any other.
uint32_t perf_event_core_type(const char *root, uint32_t cpu);

// perf_event_open(): a descriptor, or -1 and errno.
int perf_event_open(const struct perf_event_attr *attr, int32_t tid, int cpu, uint32_t core_type);

// An event that never fires, to own a ring or to carry mappings and forks.
struct perf_event_attr perf_event_dummy(void);

// A number in /proc/sys/kernel/perf_event_*.
int64_t perf_event_sysctl(const char *name, int64_t fallback);

// Why opening `what` failed with errno, and the fix. `paranoid` is the highest level that allows it.
struct sonde_error *perf_event_refusal(const char *what, int paranoid);
