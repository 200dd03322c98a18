// nativehook's running totals for each stack, as the table native_hook_statistic and as intervals of the heap.
#pragma once

#include "client/analysis/sources/heap/stacks.h"

struct heap_statistics;
extern const struct module heap_statistics_module;

// Takes a RecordStatisticsEvent. False if it is damaged. `sample_interval` is the config's.
bool heap_statistics_decode(struct heap_statistics *statistics, int64_t ts, struct bytes encoded,
                            uint32_t sample_interval);

// For hiprofiler's samples, which carry no weight: one over the chance that a block of this size is sampled.
double heap_sample_weight(double size, uint32_t sample_interval);
