#include "client/analysis/module.h"

// The trackers, which the others use.
#define TRACKERS(X)                                                                                                    \
    X(tasks)                                                                                                           \
    X(args)                                                                                                            \
    X(slices)                                                                                                          \
    X(counters)                                                                                                        \
    X(health)                                                                                                          \
    X(records)                                                                                                         \
    X(stacks)                                                                                                          \
    X(symbols)                                                                                                         \
    X(samples)                                                                                                         \
    X(heap)                                                                                                            \
    X(merge)                                                                                                           \
    X(verdicts)

// Each is `const struct module NAME_module`, in sources/.
// clang-format off
#define SOURCES(X) \
    X(binder) \
    X(block) \
    X(chrome) \
    X(cpu) \
    X(diskio) \
    X(frame_series) \
    X(frames) \
    X(ftrace) \
    X(gpu) \
    X(heap_probes) \
    X(heap_stacks) \
    X(heap_statistics) \
    X(hidump) \
    X(host_clock) \
    X(http) \
    X(irq) \
    X(kernel_events) \
    X(log) \
    X(markers) \
    X(memory) \
    X(native_hook) \
    X(network) \
    X(perf) \
    X(perf_data) \
    X(power) \
    X(process) \
    X(sched) \
    X(session) \
    X(syscalls) \
    X(sysevents) \
    X(timing) \
    X(tracepoints) \
    X(xpower)
// clang-format on

#define DECLARE(name) extern const struct module name##_module;
#define ADDRESS(name) &name##_module,

TRACKERS(DECLARE)
SOURCES(DECLARE)

const struct module *const modules[] = { TRACKERS(ADDRESS) SOURCES(ADDRESS) NULL };
