// sonde report calls: where the time of calls and sections went, flat, nested and by call path.
#include "client/analysis/report/call_times.h"
#include "client/analysis/report/report.h"

enum view {
    FLAT,
    NESTED,
    PATH,
    VIEWS,
};

static const char *const view_names[VIEWS] = { "flat", "nested", "path" };
static const char *const metric_names[CALL_METRICS] = { "gross", "self", "net" };

struct listing {
    struct report *report;
    struct call_times times;
    enum view view;
    enum call_metric metric;
    bool has_net;
    VEC(const struct call_sum *) rows;
    struct buf text;
};

static void listing_deinit(struct listing *listing)
{
    call_times_deinit(&listing->times);
    vec_deinit(&listing->rows);
    buf_deinit(&listing->text);
}

static int64_t weight_of(const struct listing *listing, const struct call_sum *sum)
{
    return listing->view == FLAT ? sum->active.total : sum->totals[listing->metric];
}

static int compare_rows(const void *left, const void *right, void *listing)
{
    const struct call_sum *a = *(const struct call_sum *const *)left, *b = *(const struct call_sum *const *)right;
    int64_t weight_a = weight_of(listing, a), weight_b = weight_of(listing, b);
    return weight_a != weight_b ? (weight_a < weight_b) - (weight_a > weight_b) : (a > b) - (a < b);
}

static bool choose_rows(struct listing *listing)
{
    listing->rows.count = 0;
    VEC_EACH(sum, listing->view == PATH ? &listing->times.paths : &listing->times.functions) {
        bool has_any = listing->view == FLAT ? sum->active.count : sum->calls[CALL_GROSS].count || sum->unfinished;
        if (has_any && !vec_push(&listing->rows, sum))
            return false;
    }
    if (listing->rows.count)
        qsort_r(listing->rows.items, listing->rows.count, sizeof(const struct call_sum *), compare_rows, listing);
    if (listing->report->limit >= 0)
        listing->rows.count = (size_t)MIN((uint64_t)listing->report->limit, listing->rows.count);
    return true;
}

static void put_duration(struct sheet *sheet, bool is_known, int64_t ns)
{
    if (is_known)
        sheet_duration(sheet, ns);
    else
        sheet_null(sheet);
}

static void put_series(struct sheet *sheet, const struct series *series)
{
    put_duration(sheet, series->count, series->min);
    put_duration(sheet, series->count, series->total / MAX(series->count, 1));
    put_duration(sheet, series->count, series->max);
    put_duration(sheet, series->count > 1, (series->last - series->first) / MAX(series->count - 1, 1));
}

// A function's sum has no caller, so that is its name alone.
static void put_path(struct listing *listing, const struct call_sum *sum)
{
    struct buf *text = &listing->text;
    VEC(string_id) names = { 0 };
    buf_clear(text);
    for (; sum; sum = sum->caller ? &listing->times.paths.items[sum->caller - 1] : NULL)
        text->failed |= !vec_push(&names, sum->name);
    while (names.count) {
        struct bytes name = strings_bytes(&listing->report->trace->strings, names.items[--names.count]);
        buf_append(text, name.data, name.size);
        buf_append_string(text, names.count ? ";" : "");
    }
    vec_deinit(&names);
    listing->report->sheet->failed |= text->failed;
    sheet_text(listing->report->sheet, buf_bytes(text));
}

#define TIME_COLUMN(name) (sheet->format == SHEET_TABLE ? name : name "_ns")
#define SERIES_COLUMNS TIME_COLUMN("min"), TIME_COLUMN("mean"), TIME_COLUMN("max"), TIME_COLUMN("period")

static void print_flat(struct listing *listing)
{
    struct sheet *sheet = listing->report->sheet;
    sheet_begin(sheet, "flat", "Flat: the stretches in which each function was the innermost",
                SHEET_COLUMNS("count", TIME_COLUMN("active"), SERIES_COLUMNS, "name"));
    VEC_EACH(row, &listing->rows) {
        sheet_count(sheet, (*row)->active.count);
        sheet_duration(sheet, (*row)->active.total);
        put_series(sheet, &(*row)->active);
        put_path(listing, *row);
    }
}

static void print_nested(struct listing *listing)
{
    struct sheet *sheet = listing->report->sheet;
    bool by_path = listing->view == PATH;
    char title[128];
    snprintf(title, sizeof title, "%s, by %s time%s", by_path ? "Call paths" : "Nested", metric_names[listing->metric],
             listing->has_net ? "" : " (net time needs --sched)");
    sheet_begin(sheet, by_path ? "paths" : "nested", title,
                SHEET_COLUMNS("count", TIME_COLUMN("self"), TIME_COLUMN("gross"), TIME_COLUMN("net"), SERIES_COLUMNS,
                              "unfinished", by_path ? "path" : "name"));
    VEC_EACH(row, &listing->rows) {
        const struct call_sum *sum = *row;
        sheet_count(sheet, sum->calls[CALL_GROSS].count + sum->unfinished);
        sheet_duration(sheet, sum->totals[CALL_SELF]);
        sheet_duration(sheet, sum->totals[CALL_GROSS]);
        put_duration(sheet, listing->has_net, sum->totals[CALL_NET]);
        put_series(sheet, &sum->calls[listing->metric]);
        sheet_count(sheet, sum->unfinished);
        put_path(listing, sum);
    }
}

// Leaves `*ret` alone if the option was not given.
static struct sonde_error *choose(const struct report *report, const char *option, const char *const names[3],
                                  unsigned *ret)
{
    const char *value = request_option(report->request, option);
    for (unsigned i = 0; value && i < 3; i++) {
        if (strcmp(value, names[i]) == 0) {
            *ret = i;
            return NULL;
        }
    }
    return value ? sonde_error_create(SONDE_INVALID_ARGUMENT, "--%s takes %s, %s or %s", option, names[0], names[1],
                                      names[2])
                 : NULL;
}

static struct sonde_error *run_calls(struct report *report)
{
    unsigned only = report->sheet->format == SHEET_CSV ? NESTED : VIEWS, metric = CALL_GROSS;
    TRY(choose(report, "by", view_names, &only));
    TRY(choose(report, "metric", metric_names, &metric));
    TRY(report_require(report, "callstack", "calls or sections", "--calls, --probe or --sections"));
    if (metric == CALL_NET)
        TRY(report_require(report, "thread_state", "scheduling", "--sched"));
    SCOPED(listing)
    listing = { report, .metric = metric, .has_net = trace_table(report->trace, "thread_state")->count };
    TRY(call_times_add(&listing.times, &report->selection));
    for (listing.view = FLAT; listing.view < VIEWS; listing.view++) {
        if (only != VIEWS && only != listing.view)
            continue;
        if (!choose_rows(&listing))
            return sonde_error_no_memory();
        (listing.view == FLAT ? print_flat : print_nested)(&listing);
    }
    return NULL;
}

static const struct extra_option options[] = {
    { "by", "VIEW", "only flat, nested or path" },
    { "metric", "TIME", "gross (default), self or net: for the order, min, mean and max" },
    { NULL },
};

const struct report_kind calls_report = { "calls", "Time in each function or section: flat, nested and by call path",
                                          run_calls, options };
