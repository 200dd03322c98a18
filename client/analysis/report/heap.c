// sonde report heap: who allocates, who holds and who leaks.
#include "client/analysis/profile/heap_metrics.h"
#include "client/analysis/report/stack_report.h"

static struct sonde_error *print_totals_of(struct report *report, enum heap_kind kind)
{
    SCOPED(heap_tallies) tallies = { 0 };
    TRY(heap_measure(report->trace, &report->selection, kind, &tallies));
    sheet_string(report->sheet, kind == HEAP_MMAP ? "mmap" : "malloc");
    for (size_t metric = 0; metric < HEAP_METRIC_COUNT; metric++) {
        int64_t total = 0;
        VEC_EACH(tally, &tallies)
            weight_add(&total, tally->values[metric]);
        if (metric == HEAP_TEMPORARY && (kind == HEAP_MMAP || heap_facts_of(report->trace)->lacks_temporary))
            sheet_null(report->sheet);
        else
            (heap_metrics[metric].unit == UNIT_BYTES ? sheet_size : sheet_count)(report->sheet, total);
    }
    return NULL;
}

static struct sonde_error *print_totals(struct report *report)
{
    const char *columns[HEAP_METRIC_COUNT + 2] = { "memory" };
    for (size_t metric = 0; metric < HEAP_METRIC_COUNT; metric++)
        columns[metric + 1] = heap_metrics[metric].name;
    sheet_begin(report->sheet, "totals", "Totals (choose with --memory and --metric)", columns);
    for (enum heap_kind kind = 0; kind < HEAP_KINDS; kind++)
        if (kind == HEAP_MALLOC || heap_facts_of(report->trace)->has_kind[kind])
            TRY(print_totals_of(report, kind));
    return NULL;
}

static struct sonde_error *run_heap(struct report *report)
{
    SCOPED(profile) profile = { 0 };
    TRY(profile_init(&profile, report->trace, &report->selection, report->request, heap_metrics));
    if (report->sheet->format != SHEET_CSV)
        TRY(print_totals(report));
    return stack_report_print(report, &profile);
}

const struct report_kind heap_report = {
    .name = "heap",
    .summary = "Leaks, the peak and allocations: functions, callers and the call tree",
    .run = run_heap,
    .options =
        (const struct extra_option[]){
            { "metric", "METRIC", "leaked (default), peak, allocations, allocated, releases, temporary or growth" },
            MEMORY_OPTION,
            STACK_REPORT_OPTIONS,
            { 0 },
        },
};
