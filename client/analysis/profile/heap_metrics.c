#include "client/analysis/profile/heap_metrics.h"

#include <math.h>

struct peak {
    double live, highest;
    uint64_t position; // Of the last change that belongs to it.
    bool is_found;

    // The changes of one interval count as one.
    uint64_t last_position;
    int64_t last_ts;
};

struct sums {
    row_id stack, itid;
    struct heap_amounts in_range;
    double held; // At the end of the range.
    double kept; // Of that, what single events show to be from within the range.
    double at_peak;
    bool is_intervals;
};

struct measurement {
    struct trace *trace;
    const struct selection *selection;
    enum heap_kind kind;
    VEC(struct peak) peaks; // By ipid.
    VEC(struct sums) sums;
    struct map sums_of;
};

static void measurement_deinit(struct measurement *measurement)
{
    vec_deinit(&measurement->peaks);
    vec_deinit(&measurement->sums);
    map_deinit(&measurement->sums_of);
}

static bool is_early(const struct selection *selection, int64_t ts)
{
    return !selection->whole_time && ts < selection->from;
}

static bool is_late(const struct selection *selection, int64_t ts)
{
    return !selection->whole_time && ts >= selection->to;
}

static void settle(struct peak *peak)
{
    if (!peak->is_found || peak->live > peak->highest)
        *peak = (struct peak){ peak->live, peak->live, peak->last_position, true, peak->last_position, peak->last_ts };
}

// For each process, whichever of its threads are chosen. What it held when the range began counts too.
static void find_peaks(struct measurement *measurement)
{
    struct heap_change change;
    for (uint64_t position = 0; heap_next_change(measurement->trace, &position, &change);) {
        struct peak *peak = TRACE_SLOT(measurement->trace, &measurement->peaks, change.ipid);
        if (!peak || change.kind != measurement->kind || is_late(measurement->selection, change.ts))
            continue;
        if (!is_early(measurement->selection, change.ts) &&
            (change.origin_ts != NO_VALUE || change.ts != peak->last_ts))
            settle(peak);
        peak->live += change.amounts.allocated - change.amounts.released;
        peak->last_position = position;
        peak->last_ts = change.ts;
    }
    VEC_EACH(peak, &measurement->peaks)
        settle(peak);
}

// The device sees a peak between the ends of intervals too, but keeps only the highest of all.
static bool knows_true_peak(const struct measurement *measurement, row_id ipid)
{
    const struct selection *selection = measurement->selection;
    int64_t ts = heap_true_peak_time(measurement->trace, ipid);
    return ts != NO_VALUE &&
           (selection->whole_time || (measurement->kind == HEAP_MALLOC && ts >= selection->from && ts < selection->to));
}

static struct sums *sums_for(struct measurement *measurement, const struct heap_change *change)
{
    uint64_t *number = map_slot(&measurement->sums_of, (uint64_t)change->stack << 32 | change->itid);
    if (!number || (!*number && !vec_push(&measurement->sums, (struct sums){ change->stack, change->itid })))
        return NULL;
    if (!*number)
        *number = measurement->sums.count;
    return &measurement->sums.items[*number - 1];
}

static void add_change(const struct measurement *measurement, const struct heap_change *change, uint64_t position,
                       struct sums *sums)
{
    const struct selection *selection = measurement->selection;
    const struct heap_amounts *amounts = &change->amounts;
    double growth = amounts->allocated - amounts->released;
    bool is_interval = change->origin_ts == NO_VALUE;
    if (is_interval && knows_true_peak(measurement, change->ipid))
        sums->at_peak += amounts->at_peak;
    else if (position <= measurement->peaks.items[change->ipid].position)
        sums->at_peak += growth;
    if (is_late(selection, change->ts))
        return;
    sums->is_intervals |= is_interval;
    sums->held += growth;
    if (is_early(selection, change->ts))
        return;
    sums->kept += is_interval || is_early(selection, change->origin_ts) ? 0 : growth;
    sums->in_range.allocations += amounts->allocations;
    sums->in_range.allocated += amounts->allocated;
    sums->in_range.releases += amounts->releases;
    sums->in_range.released += amounts->released;
    sums->in_range.temporary += amounts->temporary;
}

static struct heap_tally tally_of(const struct sums *sums)
{
    const struct heap_amounts *amounts = &sums->in_range;
    const double values[HEAP_METRIC_COUNT] = {
        // Intervals do not say which blocks were released, so take it that the oldest were.
        [HEAP_LEAKED] = fmax(sums->is_intervals ? fmin(sums->held, amounts->allocated) : sums->kept, 0),
        [HEAP_PEAK] = fmax(sums->at_peak, 0),
        [HEAP_ALLOCATIONS] = amounts->allocations,
        [HEAP_ALLOCATED] = amounts->allocated,
        [HEAP_RELEASES] = amounts->releases,
        [HEAP_TEMPORARY] = amounts->temporary,
        [HEAP_GROWTH] = amounts->allocated - amounts->released,
    };
    struct heap_tally tally = { sums->stack, sums->itid };
    for (size_t i = 0; i < HEAP_METRIC_COUNT; i++)
        tally.values[i] = heap_whole(values[i]);
    return tally;
}

struct sonde_error *heap_measure(struct trace *trace, const struct selection *selection, enum heap_kind kind,
                                 struct heap_tallies *ret)
{
    SCOPED(measurement) measurement = { trace, selection, kind };
    find_peaks(&measurement);
    struct heap_change change;
    for (uint64_t position = 0; heap_next_change(trace, &position, &change);) {
        if (change.kind != kind || change.ipid >= measurement.peaks.count ||
            !selection_has_thread(selection, change.itid))
            continue;
        struct sums *sums = sums_for(&measurement, &change);
        if (!sums)
            return sonde_error_no_memory();
        add_change(&measurement, &change, position, sums);
    }
    VEC_EACH(sums, &measurement.sums)
        trace->failed |= !vec_push(ret, tally_of(sums));
    return trace->failed ? sonde_error_no_memory() : NULL;
}

static bool has_heap(const struct trace *trace)
{
    return heap_facts_of(trace)->is_recorded;
}

static struct sonde_error *choose_kind(const struct profile *profile, enum heap_kind *ret)
{
    const struct heap_facts *facts = heap_facts_of(profile->trace);
    const char *wanted = request_option(profile->request, "memory");
    if (wanted && strcmp(wanted, "malloc") != 0 && strcmp(wanted, "mmap") != 0)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "--memory takes malloc or mmap, not '%s'", wanted);
    bool is_mmap = wanted ? strcmp(wanted, "mmap") == 0 : !facts->has_kind[HEAP_MALLOC] && facts->has_kind[HEAP_MMAP];
    *ret = is_mmap ? HEAP_MMAP : HEAP_MALLOC;
    return NULL;
}

static struct sonde_error *collect(struct profile *profile)
{
    struct trace *trace = profile->trace;
    enum heap_kind kind = HEAP_MALLOC;
    TRY(choose_kind(profile, &kind));
    if (profile->metric->variant == HEAP_TEMPORARY && heap_facts_of(trace)->lacks_temporary)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "sampled traces and hiprofiler's statistics do not count "
                                                             "temporary allocations; 'sonde record --heap' does");
    if (kind == HEAP_MMAP)
        profile->what = strings_get(&trace->strings, trace_intern_format(trace, "%s (mmap)", profile->what));
    SCOPED(heap_tallies) tallies = { 0 };
    TRY(heap_measure(trace, profile->selection, kind, &tallies));
    VEC_EACH(tally, &tallies)
        profile_add(profile, tally->stack, tally->itid, tally->values[profile->metric->variant]);
    return NULL;
}

const struct metric heap_metrics[] = {
    { "leaked", UNIT_BYTES, "leaked heap memory", "--heap", has_heap, collect, HEAP_LEAKED },
    { "peak", UNIT_BYTES, "heap memory at the peak", "--heap", has_heap, collect, HEAP_PEAK },
    { "allocations", UNIT_COUNT, "allocations", "--heap", has_heap, collect, HEAP_ALLOCATIONS },
    { "allocated", UNIT_BYTES, "allocated memory", "--heap", has_heap, collect, HEAP_ALLOCATED },
    { "releases", UNIT_COUNT, "releases", "--heap", has_heap, collect, HEAP_RELEASES },
    { "temporary", UNIT_COUNT, "temporary allocations", "--heap", has_heap, collect, HEAP_TEMPORARY },
    { "growth", UNIT_BYTES, "heap growth", "--heap", has_heap, collect, HEAP_GROWTH },
    { 0 },
};
