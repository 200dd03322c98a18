#include "client/analysis/check/measure.h"
#include "client/analysis/profile/heap_metrics.h"

static bool has_function(const struct trace *trace, row_id stack, const struct rule *rule)
{
    for (; stack != NO_ROW; stack = trace->stacks->nodes.items[stack].parent) {
        string_id name = stacks_function_of(trace, trace->stacks->nodes.items[stack].frame)->name;
        if (name && rule_matches(rule, strings_get(&trace->strings, name)))
            return true;
    }
    return !rule->names.count;
}

static uint64_t key_of(row_id stack, row_id itid)
{
    return (uint64_t)stack << 32 | itid;
}

// A leak is no event, so it is placed where its stack last allocated.
static bool find_last_allocations(const struct report *report, struct map *times)
{
    struct heap_change change;
    for (uint64_t position = 0; heap_next_change(report->trace, &position, &change);)
        if (change.amounts.allocations > 0 && selection_overlaps(&report->selection, change.ts, 0) &&
            !map_put(times, key_of(change.stack, change.itid), (uint64_t)change.ts))
            return false;
    return true;
}

struct sonde_error *measure_leaks(struct report *report, const struct rule *rule, struct measurements *ret)
{
    struct trace *trace = report->trace;
    SCOPED(heap_tallies) tallies = { 0 };
    SCOPED(map) times = { 0 };
    TRY(heap_measure(trace, &report->selection, HEAP_MALLOC, &tallies));
    if (!find_last_allocations(report, &times))
        return sonde_error_no_memory();
    VEC_EACH(tally, &tallies) {
        const uint64_t *ts = map_find(&times, key_of(tally->stack, tally->itid));
        if (!ts || !has_function(trace, tally->stack, rule))
            continue;
        struct measurement leak = { (double)tally->values[HEAP_LEAKED], (int64_t)*ts, 0, tally->itid, NO_ROW };
        if (tally->stack != NO_ROW)
            leak.name = stacks_function_of(trace, trace->stacks->nodes.items[tally->stack].frame)->name;
        if (!vec_push(&ret->all, leak))
            return sonde_error_no_memory();
    }
    return NULL;
}
