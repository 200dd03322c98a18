#include "client/analysis/diff/diff.h"

#include <math.h>

#include "client/analysis/check/gaps.h"
#include "client/analysis/diff/estimate.h"

#define USUAL_CONFIDENCE 99
#define USUAL_NOISE 10
#define HARMLESS_LOSS 0.005 // Of the samples: half of the smallest row that is judged.

static const struct diff_metric metrics[] = {
    { "cpu", "period", "CPU by function", .data = DATA_SAMPLES, .is_default = true, .is_timed = true,
      .accumulates = true },
    { "off-cpu", "off-cpu", "Time off the CPU by stack", .data = DATA_SAMPLES, .is_timed = true, .accumulates = true,
      .by_stack = true },
    { "allocated", "allocated", "Allocated bytes by stack", .data = DATA_HEAP, .is_default = true, .accumulates = true,
      .by_stack = true },
    { "allocations", "allocations", "Allocations by stack", .data = DATA_HEAP, .accumulates = true, .by_stack = true },
    { "leaked", "leaked", "Leaked bytes by stack", .data = DATA_HEAP, .is_default = true, .by_stack = true },
    { "peak", "peak", "Bytes at the peak by stack", .data = DATA_HEAP, .by_stack = true },
    { "slices", NULL, "Median duration of slices", 50, DATA_SLICES, .is_default = true, .is_timed = true },
    { "slices-mean", NULL, "Mean duration of slices", 0, DATA_SLICES, .is_timed = true },
    { "slices-p99", NULL, "99th percentile of the duration of slices", 99, DATA_SLICES, .is_timed = true },
};

const char *diff_keep(struct diff *diff, const char *format, ...)
{
    SCOPED(buf) text = { 0 };
    va_list args;
    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    diff->strings.failed |= text.failed;
    return strings_get(&diff->strings, strings_intern(&diff->strings, buf_bytes(&text)));
}

static void add_note(struct diff *diff, const char *note)
{
    diff->strings.failed |= !note || !vec_push(&diff->notes, note);
}

static void add_doubt(struct diff *diff, const char *doubt)
{
    add_note(diff, doubt);
    diff->doubt = diff->doubt ? diff->doubt : doubt;
}

static struct sonde_error *add_section(struct diff *diff, struct bytes name)
{
    SCOPED(buf) names = { 0 };
    VEC_EACH(section, &diff->sections)
        if (bytes_equal_string(name, section->metric->name))
            return NULL;
    for (size_t i = 0; i < COUNT_OF(metrics); i++) {
        if (bytes_equal_string(name, metrics[i].name))
            return vec_push(&diff->sections, (struct diff_section){ &metrics[i] }) ? NULL : sonde_error_no_memory();
        buf_printf(&names, "%s%s", i ? ", " : "", metrics[i].name);
    }
    return sonde_error_create(SONDE_INVALID_ARGUMENT, "there is no metric '%.*s' to compare; --metric takes %s",
                              (int)name.size, (const char *)name.data, buf_string(&names));
}

struct sonde_error *diff_init(struct diff *diff, const struct diff_options *options)
{
    diff->options = *options;
    diff->options.confidence = options->confidence != 0 ? options->confidence : USUAL_CONFIDENCE;
    diff->options.noise = options->noise != 0 ? options->noise : USUAL_NOISE;
    if (!(diff->options.confidence >= 50 && diff->options.confidence <= 99.999))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "the confidence must be from 50 to 99.999 percent");
    if (!(diff->options.noise > 0 && diff->options.noise <= 100))
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "the noise must be above 0 and at most 100 percent");
    for (size_t i = 0; !options->metrics && i < COUNT_OF(metrics); i++)
        if (metrics[i].is_default)
            TRY(add_section(diff, bytes_of_string(metrics[i].name)));
    for (const char *name = options->metrics; name;) {
        size_t length = strcspn(name, ",");
        TRY(add_section(diff, (struct bytes){ (const uint8_t *)name, length }));
        name = name[length] ? name + length + 1 : NULL;
    }
    return NULL;
}

void diff_deinit(struct diff *diff)
{
    VEC_EACH(section, &diff->sections) {
        for (enum diff_side side = 0; side < SIDES; side++) {
            VEC_EACH(run, &section->runs[side])
                vec_deinit(&run->readings);
            vec_deinit(&section->runs[side]);
        }
        vec_deinit(&section->items);
        vec_deinit(&section->rows);
        map_deinit(&section->item_of);
    }
    vec_deinit(&diff->sections);
    vec_deinit(&diff->notes);
    strings_deinit(&diff->strings);
}

static bool is_per_slice(const char *per)
{
    return per && strcmp(per, "run") != 0 && strcmp(per, "second") != 0;
}

static struct sonde_error *measure_run(struct diff *diff, const char *name, struct report *report, struct diff_run *run)
{
    static const char sql[] =
        "SELECT (SELECT count(*) FROM callstack WHERE :per IS NOT NULL AND (name = :per OR name GLOB :per)"
        "  AND ts >= :from AND ts < :to AND chosen_thread(coalesce(child_callid, callid))),"
        " count(*), max(exit_code IS NOT 0), max(text) FROM journal WHERE kind = 'command_exited'"
        " AND text NOT GLOB '* was ended with the recording'";
    const char *per = is_per_slice(diff->options.per) ? diff->options.per : NULL;
    AUTO(sqlite3_stmt) facts = NULL;
    TRY(report_prepare(report, sql, &facts));
    sqlite3_bind_text(facts, sqlite3_bind_parameter_index(facts, ":per"), per, -1, SQLITE_STATIC);
    if (sqlite3_step(facts) != SQLITE_ROW)
        return database_error(report->db);
    run->seconds = (double)(report->selection.to - report->selection.from) / (double)NS_PER_S;
    run->slices = sqlite3_column_double(facts, 0);
    if (sqlite3_column_int(facts, 1) && report->selection.whole_time)
        diff->has_ended = true;
    else if (!diff->unended)
        diff->unended = diff_keep(diff, "%s", name);
    if (sqlite3_column_int(facts, 2) && !diff->doubt)
        add_doubt(diff, diff_keep(diff, "%s: %s", name, (const char *)sqlite3_column_text(facts, 3)));
    if (per && run->slices == 0)
        return sonde_error_create(SONDE_NOT_FOUND, "no slice matches '%s'; --per takes run, second or a slice's name",
                                  per);
    return NULL;
}

static struct sonde_error *add_run(struct diff *diff, struct diff_section *section, enum diff_side side,
                                   const char *name, struct report *report, struct diff_run run)
{
    AUTO(sonde_error) err =
        vec_reserve(&section->runs[side], 1) ? diff_read(diff, section, report, &run) : sonde_error_no_memory();
    if (err) {
        vec_deinit(&run.readings);
        // Unless it was asked for, a metric need not have been recorded.
        return err->code == SONDE_FAILED_PRECONDITION && !diff->options.metrics ? NULL : TAKE(err);
    }
    section->runs[side].items[section->runs[side].count++] = run;
    SCOPED(gaps) gaps = { 0 };
    TRY(gaps_find(&gaps, report->db, &report->selection, section->metric->data));
    bool is_sampled = section->metric->data == DATA_SAMPLES && !section->metric->by_stack;
    double samples = trace_table(report->trace, "perf_sample")->count;
    if (gaps.reason.size && is_sampled && report->selection.whole_time && gaps.events <= HARMLESS_LOSS * samples)
        add_note(diff, diff_keep(diff, "%s lost %.0f of its samples, too few to matter", name, gaps.events));
    else if (gaps.reason.size && !section->gap)
        section->gap = diff_keep(diff, "%s: %s", name, buf_string(&gaps.reason));
    return NULL;
}

static struct sonde_error *add_trace(struct diff *diff, enum diff_side side, const char *name, struct trace *trace)
{
    const struct request request = { 0 };
    SCOPED(report) report = { trace, .request = &request };
    struct diff_run run = { .scale = 1, .speed = 1 };
    TRY(report_open(&report, &diff->options.selection));
    TRY(measure_run(diff, name, &report, &run));
    VEC_EACH(section, &diff->sections)
        TRY(add_run(diff, section, side, name, &report, run));
    diff->runs[side]++;
    return diff->strings.failed ? sonde_error_no_memory() : NULL;
}

struct sonde_error *diff_add(struct diff *diff, enum diff_side side, const char *name, struct trace *trace)
{
    return sonde_error_wrap(add_trace(diff, side, name, trace), "%s", name);
}

bool diff_is_row(const struct diff_section *section, size_t item)
{
    return item == 0 || section->items.items[item].kind != ITEM_NODE;
}

// Gives the number of rows that will be judged.
static size_t prepare_section(struct diff *diff, struct diff_section *section)
{
    size_t runs = section->runs[BEFORE].count + section->runs[AFTER].count, judged = 0;
    section->is_compared = runs == diff->runs[BEFORE] + diff->runs[AFTER] && section->items.count;
    if (runs && runs < diff->runs[BEFORE] + diff->runs[AFTER])
        section->gap =
            diff_keep(diff, "only %zu of the %zu traces hold it", runs, diff->runs[BEFORE] + diff->runs[AFTER]);
    if (section->gap)
        add_note(diff, diff_keep(diff, "%s is incomplete: %s", section->metric->name, section->gap));
    section->feels_speed =
        section->metric->is_timed || (section->metric->accumulates && strcmp(diff->per, "second") == 0);
    for (enum diff_side side = 0; side < SIDES && section->metric->accumulates && strcmp(diff->per, "run") != 0; side++)
        VEC_EACH(run, &section->runs[side])
            run->scale = 1 / (is_per_slice(diff->per) ? run->slices : run->seconds);
    for (size_t item = 0; section->is_compared && item < section->items.count; item++)
        judged += diff_is_row(section, item) && estimate_is_possible(section, item);
    return judged;
}

// The total, what has changed by how much it matters, and the rest by size.
static int compare_rows(const void *a, const void *b, void *context)
{
    const struct diff_section *section = context;
    const uint32_t ids[] = { *(const uint32_t *)a, *(const uint32_t *)b };
    double ranks[2], weights[2];
    for (size_t i = 0; i < 2; i++) {
        const struct change *change = &section->items.items[ids[i]].change;
        ranks[i] = section->metric->profile && !ids[i] ? INFINITY : (double)change->verdict;
        weights[i] =
            change->verdict > CHANGE_NONE ? fabs(change->after - change->before) : fmax(change->before, change->after);
    }
    if (ranks[0] != ranks[1])
        return ranks[0] > ranks[1] ? -1 : 1;
    return weights[0] != weights[1] ? (weights[0] > weights[1] ? -1 : 1) : (ids[0] > ids[1]) - (ids[0] < ids[1]);
}

// Too few readings keep a row from failing, and must not let it pass either.
static void doubt_unjudged_growth(struct diff *diff, const struct diff_section *section)
{
    const struct change *total = &section->items.items[0].change;
    double whole = section->metric->profile ? fmax(total->before, total->after)
                                            : section->runs[AFTER].items[0].seconds * (double)NS_PER_S;
    VEC_EACH(row, &section->rows) {
        const struct change *change = &section->items.items[*row].change;
        double growth = change->after - change->before;
        if (change->verdict == CHANGE_UNJUDGED && growth > change->margin && growth > LEAST_SHARE * whole) {
            SCOPED(buf) name = { 0 };
            diff_append_name(diff, section, *row, true, &name);
            add_doubt(diff,
                      diff_keep(diff, "%s: %s has grown, but has too few readings to be judged; give %d runs a side",
                                section->metric->name, buf_string(&name), ENOUGH_RUNS));
            return;
        }
    }
}

static struct sonde_error *compare_section(struct diff *diff, struct estimator *estimator, struct diff_section *section)
{
    if (section->metric->is_timed && !diff->options.raw && !estimate_speeds(estimator, section))
        return sonde_error_no_memory();
    bool is_corrected = false;
    for (uint32_t item = 0; item < section->items.count; item++) {
        struct change *change = &section->items.items[item].change;
        *change = estimate_change(estimator, section, item);
        is_corrected |= change->is_corrected;
        if (diff_is_row(section, item) && !vec_push(&section->rows, item))
            return sonde_error_no_memory();
    }
    qsort_r(section->rows.items, section->rows.count, sizeof *section->rows.items, compare_rows, section);
    doubt_unjudged_growth(diff, section);
    if (is_corrected)
        add_note(
            diff,
            diff_keep(diff,
                      "%s: most rows moved by %+.1f%% together, which is within the machine's noise and is taken out",
                      section->metric->name, 100 * expm1(section->drift)));
    return NULL;
}

struct sonde_error *diff_compare(struct diff *diff)
{
    if (!diff->runs[BEFORE] || !diff->runs[AFTER])
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "a comparison needs a trace on each side");
    diff->per = diff->options.per ? diff->options.per : diff->unended ? "second" : "run";
    // A program that has become too slow to finish uses no more in a second than before.
    if (diff->unended && diff->has_ended && !diff->options.per)
        add_doubt(diff,
                  diff_keep(diff, "%s did not end with its command, as others did; record for longer, or choose --per",
                            diff->unended));
    if (MIN(diff->runs[BEFORE], diff->runs[AFTER]) < ENOUGH_RUNS)
        add_note(diff,
                 diff_keep(diff, "runs are assumed to vary by %g%% (--noise); give %d or more a side to measure that",
                           diff->options.noise, ENOUGH_RUNS));
    bool has_any = false;
    VEC_EACH(section, &diff->sections) {
        diff->judged += prepare_section(diff, section);
        has_any |= section->is_compared;
    }
    if (!has_any)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "the traces have nothing in common to compare; "
                                                             "record all of them with --cpu, --heap or --sections");
    // Bonferroni's correction: the confidence is that no row at all is misjudged.
    struct estimator estimator = { (1 - diff->options.confidence / 100) / (double)MAX(diff->judged, 1),
                                   diff->options.noise / 100 };
    VEC_EACH(section, &diff->sections)
        if (section->is_compared)
            TRY(compare_section(diff, &estimator, section));
    return diff->strings.failed ? sonde_error_no_memory() : NULL;
}

double change_percent(const struct change *change, double difference)
{
    return difference == 0 ? 0 : 100 * difference / change->before;
}

size_t diff_count_regressions(const struct diff *diff, double percent)
{
    size_t count = 0;
    VEC_EACH(section, &diff->sections) {
        VEC_EACH(row, &section->rows) {
            const struct change *change = &section->items.items[*row].change;
            // What is new has nothing to grow from, so it is held against the total.
            const struct change *base = change->before > 0 ? change : &section->items.items[0].change;
            count += !section->gap && change->verdict == CHANGE_WORSE &&
                     change_percent(base, change->after - change->before) > percent;
        }
    }
    return count;
}

const char *diff_doubt(const struct diff *diff)
{
    VEC_EACH(section, &diff->sections)
        if (section->gap)
            return section->gap;
    return diff->doubt ? diff->doubt : diff->judged ? NULL : "no row has enough readings to be judged";
}
