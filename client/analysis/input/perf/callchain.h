// Turns a sample's addresses, registers or branch records into a stack of the trace.
#pragma once

#include "client/analysis/input/perf/binaries.h"
#include "client/analysis/input/perf/sample.h"
#include "client/analysis/track/samples.h"

struct callchains;

// NULL without memory.
struct callchains *callchains_create(struct perf_header *header);
void callchains_destroy(struct callchains *callchains);

// `identity` gets its path and kind from `name`, which is as the mapping's record has it.
void callchains_map(struct callchains *callchains, struct address_space *space, struct mapping mapping,
                    struct bytes name, struct binary_identity identity);
void callchains_map_kernel(struct callchains *callchains, struct mapping mapping, struct bytes name,
                           struct binary_identity identity);

// Sets the `stack` and the `end` of `ret`.
void callchains_resolve(struct callchains *callchains, const struct address_space *space,
                        const struct perf_event_attr *attr, uint16_t misc, const struct perf_sample *sample,
                        struct sample *ret);
