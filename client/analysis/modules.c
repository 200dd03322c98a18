#include "client/analysis/module.h"

// The trackers, which the others use.
#define TRACKERS(X)                                                                                                    \
    X(tasks)                                                                                                           \
    X(args)                                                                                                            \
    X(slices)                                                                                                          \
    X(counters)                                                                                                        \
    X(health)                                                                                                          \
    X(records)

// Each is `const struct module NAME_module`, in sources/.
#define SOURCES(X)                                                                                                     \
    X(cpu)                                                                                                             \
    X(diskio)                                                                                                          \
    X(memory)                                                                                                          \
    X(network)                                                                                                         \
    X(process)                                                                                                         \
    X(session)

#define DECLARE(name) extern const struct module name##_module;
#define ADDRESS(name) &name##_module,

TRACKERS(DECLARE)
SOURCES(DECLARE)

const struct module *const modules[] = { TRACKERS(ADDRESS) SOURCES(ADDRESS) NULL };
