// Replays the kernel's records, in the order of time, on a model of the machine's processes and mappings.
#pragma once

#include "client/analysis/input/perf/header.h"

struct perf_machine;

// NULL without memory.
struct perf_machine *perf_machine_create(struct perf_header *header);
void perf_machine_destroy(struct perf_machine *machine);
DEFINE_AUTO(perf_machine)

// `time` is on the file's clock. False if the record is damaged.
bool perf_machine_replay(struct perf_machine *machine, struct perf_event_header head, uint64_t time,
                         struct cursor body);

// After the last record.
void perf_machine_finish(struct perf_machine *machine);
