#include "client/analysis/profile/profile.h"

// Each is `const struct metric NAME_metrics[]`.
#define FAMILIES(X) X(cpu) X(heap)

#define DECLARE(name) extern const struct metric name##_metrics[];
#define ADDRESS(name) name##_metrics,

FAMILIES(DECLARE)

static const struct metric *const families[] = { FAMILIES(ADDRESS) };

const struct metric *profile_metric_at(size_t index)
{
    for (size_t i = 0; i < COUNT_OF(families); i++)
        for (const struct metric *metric = families[i]; metric->name; metric++)
            if (!index--)
                return metric;
    return NULL;
}

static struct sonde_error *not_recorded(const struct metric *metric)
{
    return sonde_error_create(SONDE_FAILED_PRECONDITION, "the trace holds no %s; 'sonde record %s' records that",
                              metric->what, metric->flag);
}

static struct sonde_error *choose_metric(struct profile *profile, const struct metric *family)
{
    const char *wanted = request_option(profile->request, "metric");
    SCOPED(buf) names = { 0 };
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        for (const struct metric *metric = families[i]; metric->name && (!family || family == families[i]); metric++) {
            if (wanted ? strcmp(wanted, metric->name) == 0 : metric->is_recorded(profile->trace)) {
                profile->metric = metric;
                return metric->is_recorded(profile->trace) ? NULL : not_recorded(metric);
            }
            buf_printf(&names, "%s%s", names.size ? ", " : "", metric->name);
        }
    }
    if (!wanted)
        return not_recorded(family ? family : families[0]);
    return sonde_error_create(SONDE_INVALID_ARGUMENT, "there is no metric '%s'; --metric takes %s", wanted,
                              buf_string(&names));
}

struct sonde_error *profile_init(struct profile *profile, struct trace *trace, const struct selection *selection,
                                 const struct request *request, const struct metric *family)
{
    *profile = (struct profile){ trace, selection, request };
    TRY(choose_metric(profile, family));
    profile->unit = profile->metric->unit;
    profile->what = profile->metric->what;
    TRY(profile->metric->collect(profile));
    return profile->failed || trace->failed ? sonde_error_no_memory() : NULL;
}

void profile_deinit(struct profile *profile)
{
    vec_deinit(&profile->entries);
    map_deinit(&profile->entry_of);
}

void profile_add(struct profile *profile, row_id stack, row_id itid, int64_t weight)
{
    if (!weight || !selection_has_thread(profile->selection, itid))
        return;
    if (stack == NO_ROW)
        stack = stacks_push_mark(profile->trace, NO_ROW, "[unknown]");
    uint64_t *number = map_slot(&profile->entry_of, (uint64_t)stack << 32 | itid);
    if (!number || (!*number && !vec_push(&profile->entries, (struct profile_entry){ stack, itid }))) {
        profile->failed = true;
        return;
    }
    if (!*number)
        *number = profile->entries.count;
    weight_add(&profile->entries.items[*number - 1].weight, weight);
    weight_add(&profile->total, weight);
}

double profile_percent(const struct profile *profile, int64_t weight)
{
    return profile->total ? 100.0 * (double)weight / (double)llabs(profile->total) : 0;
}

struct units_text profile_format(const struct profile *profile, int64_t weight)
{
    static struct units_text (*const formats[])(uint64_t) = {
        [UNIT_COUNT] = units_count,
        [UNIT_BYTES] = units_size,
        [UNIT_NANOSECONDS] = units_duration,
    };
    struct units_text text;
    snprintf(text.text, sizeof text.text, "%s%.30s", weight < 0 ? "-" : "",
             formats[profile->unit]((uint64_t)llabs(weight)).text);
    return text;
}
