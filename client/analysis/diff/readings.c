// What one trace has of a metric, by names that mean the same in another build.
#include <math.h>

#include "client/analysis/check/gaps.h"
#include "client/analysis/diff/diff.h"
#include "client/analysis/sql/percentile.h"
#include "client/analysis/track/heap.h"

enum {
    FEWEST_SLICES = 10 // For a run to show their spread.
};

struct reader {
    struct diff *diff;
    struct diff_section *section;
    struct diff_run *run;
    bool failed;
};

VEC_TYPE(durations, double)

static uint32_t add_reading(struct reader *reader, struct diff_item item, struct reading reading)
{
    struct diff_section *section = reader->section;
    uint64_t *number = map_slot(&section->item_of, hash_u64((uint64_t)item.parent << 32 | item.name) + item.kind);
    reader->failed |= !number || (!*number && !vec_push(&section->items, item));
    if (reader->failed)
        return 0;
    if (!*number)
        *number = section->items.count;
    while (!reader->failed && reader->run->readings.count < *number)
        reader->failed = !vec_push(&reader->run->readings, (struct reading){ section->metric->profile ? 0 : NAN });
    if (reader->failed)
        return 0;
    struct reading *sum = &reader->run->readings.items[*number - 1];
    *sum = (struct reading){ reading.value + (isnan(sum->value) ? 0 : sum->value), reading.variance + sum->variance };
    return (uint32_t)*number - 1;
}

// Addresses, and the suffixes of the copies that a compiler makes, differ from build to build.
static string_id stable_name(struct diff *diff, const struct trace *trace, row_id frame)
{
    static const char *const suffixes[] = { " [clone .", ".isra.", ".constprop.", ".part.", ".lto_priv.", ".llvm." };
    const struct stack_function *function = stacks_function_of(trace, frame);
    const char *module = strings_get(&trace->strings, stacks_module_at(trace, function->module)->name);
    const char *name = strings_get(&trace->strings, function->name);
    SCOPED(buf) text = { 0 };
    if (!function->named && module)
        buf_printf(&text, *module == '[' ? "%s" : "[%s]", module);
    else
        buf_append_string(&text, name ? name : "[unknown]");
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        const char *start = buf_string(&text), *suffix = strstr(start, suffixes[i]);
        text.size = suffix && suffix > start ? (size_t)(suffix - start) : text.size;
    }
    return strings_intern(&diff->strings, buf_bytes(&text));
}

// What one sample weighs. Counting samples of that weight has a variance of weight times sum.
static struct sonde_error *find_quantum(const struct diff_section *section, const struct profile *profile, double *ret)
{
    const struct heap_facts *heap = heap_facts_of(profile->trace);
    if (section->metric->data == DATA_HEAP) {
        *ret = !heap->is_sampled                                      ? 0
               : profile->unit == UNIT_BYTES && heap->sample_interval ? (double)heap->sample_interval
                                                                      : INFINITY;
        return NULL;
    }
    // Waits have lengths of their own.
    *ret = INFINITY;
    if (strcmp(section->metric->profile, "period") != 0)
        return NULL;
    struct request request = { .extras = { &(struct given_option){ "metric", "samples" }, 1, 1 } };
    SCOPED(profile) samples = { 0 };
    TRY(profile_init(&samples, profile->trace, profile->selection, &request, NULL));
    *ret = samples.total ? (double)profile->total / (double)samples.total : 0;
    return NULL;
}

static struct reading sampled(double value, double quantum)
{
    return (struct reading){ value, value > 0 ? value * quantum : 0 };
}

// Every wait ends in the scheduler, which does not tell one from another.
static row_id leave_kernel(const struct trace *trace, row_id stack)
{
    for (row_id id = stack; id != NO_ROW; id = trace->stacks->nodes.items[id].parent) {
        row_id module = stacks_function_of(trace, trace->stacks->nodes.items[id].frame)->module;
        if (stacks_module_at(trace, module)->kind != MODULE_KERNEL)
            return id;
    }
    return stack;
}

static void add_stacks(struct reader *reader, const struct profile *profile, double quantum)
{
    const struct stacks *stacks = profile->trace->stacks;
    AUTO_FREE struct {
        double self, total;
        uint32_t item;
    } *sums = calloc(stacks->nodes.count + 1, sizeof *sums);
    if ((reader->failed = !sums))
        return;
    add_reading(reader, (struct diff_item){ ITEM_NODE }, sampled((double)profile->total, quantum));
    VEC_EACH(entry, &profile->entries)
        sums[reader->section->metric->by_stack ? leave_kernel(profile->trace, entry->stack) : entry->stack].self +=
            (double)entry->weight;
    for (size_t id = stacks->nodes.count; id--;) {
        sums[id].total += sums[id].self;
        if (stacks->nodes.items[id].parent != NO_ROW)
            sums[stacks->nodes.items[id].parent].total += sums[id].total;
    }
    for (size_t id = 0; id < stacks->nodes.count; id++) {
        const struct stack_node *node = &stacks->nodes.items[id];
        if (sums[id].total <= 0)
            continue;
        struct diff_item item = { ITEM_NODE, node->parent == NO_ROW ? 0 : sums[node->parent].item,
                                  stable_name(reader->diff, profile->trace, node->frame) };
        sums[id].item = add_reading(reader, item, sampled(sums[id].total, quantum));
        item.kind = reader->section->metric->by_stack ? ITEM_STACK : ITEM_NAME;
        item.parent = item.kind == ITEM_STACK ? sums[id].item : 0;
        if (sums[id].self > 0)
            add_reading(reader, item, sampled(sums[id].self, quantum));
    }
}

static struct sonde_error *read_stacks(struct reader *reader, struct report *report)
{
    struct diff_section *section = reader->section;
    struct request request = { .extras = { &(struct given_option){ "metric", section->metric->profile }, 1, 1 } };
    SCOPED(profile) profile = { 0 };
    double quantum = 0;
    TRY(profile_init(&profile, report->trace, &report->selection, &request, NULL));
    TRY(find_quantum(section, &profile, &quantum));
    if (profile.total && section->what && strcmp(section->what, profile.what) != 0)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "it holds %s, and another trace %s; record them alike",
                                  profile.what, section->what);
    if (profile.total || !section->items.count)
        section->unit = profile.unit;
    if (profile.total)
        section->what = diff_keep(reader->diff, "%s", profile.what);
    add_stacks(reader, &profile, quantum);
    return NULL;
}

// `sorted` is not empty.
static struct reading summarise(const struct durations *sorted, double percentile)
{
    double count = (double)sorted->count, sum = 0, squares = 0;
    struct reading reading;
    if (percentile > 0) {
        // The ranks that lie two standard errors to each side.
        double reach = 2 * sqrt(percentile * (100 - percentile) / count);
        double low = sorted->items[percentile_index(percentile - reach, sorted->count)];
        double high = sorted->items[percentile_index(percentile + reach, sorted->count)];
        reading = (struct reading){ sorted->items[percentile_index(percentile, sorted->count)],
                                    percentile + reach < 100 ? pow((high - low) / 4, 2) : INFINITY };
    } else {
        VEC_EACH(duration, sorted)
            sum += *duration;
        VEC_EACH(duration, sorted)
            squares += pow(*duration - sum / count, 2);
        reading = (struct reading){ sum / count, squares / count / count };
    }
    return sorted->count < FEWEST_SLICES ? (struct reading){ reading.value, INFINITY } : reading;
}

static struct sonde_error *read_slices(struct reader *reader, struct report *report)
{
    static const char sql[] = "SELECT name, dur FROM callstack WHERE dur > 0 AND name IS NOT NULL AND ts >= :from"
                              " AND ts < :to AND chosen_thread(coalesce(child_callid, callid)) ORDER BY name, dur";
    AUTO(sqlite3_stmt) slices = NULL;
    SCOPED(durations) durations = { 0 };
    TRY(report_require(report, "callstack", "slices", "--sections"));
    TRY(report_prepare(report, sql, &slices));
    reader->section->unit = UNIT_NANOSECONDS;
    int result = SQLITE_ROW;
    for (string_id name = 0, next; result == SQLITE_ROW; name = next) {
        result = sqlite3_step(slices);
        const char *text = result == SQLITE_ROW ? (const char *)sqlite3_column_text(slices, 0) : NULL;
        next = text ? strings_intern(&reader->diff->strings, bytes_of_string(text)) : 0;
        if (next != name && durations.count) {
            add_reading(reader, (struct diff_item){ ITEM_NAME, 0, name },
                        summarise(&durations, reader->section->metric->percentile));
            durations.count = 0;
        }
        reader->failed |= text && !vec_push(&durations, sqlite3_column_double(slices, 1));
    }
    return result == SQLITE_DONE ? NULL : database_error(report->db);
}

struct sonde_error *diff_read(struct diff *diff, struct diff_section *section, struct report *report,
                              struct diff_run *run)
{
    struct reader reader = { diff, section, run };
    TRY(section->metric->profile ? read_stacks(&reader, report) : read_slices(&reader, report));
    return reader.failed ? sonde_error_no_memory() : NULL;
}
