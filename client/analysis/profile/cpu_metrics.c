// The metrics of perf_sample.
#include "client/analysis/profile/profile.h"
#include "client/analysis/track/samples.h"

enum variant {
    SAMPLES,
    PERIOD,
    OFF_CPU,
    WALL,
};

static const struct sample_event *first_event(const struct trace *trace, bool off_cpu, bool must_be_time)
{
    VEC_EACH(event, &samples_of(trace)->events)
        if (event->count && event->off_cpu == off_cpu && (event->nanoseconds || !must_be_time))
            return event;
    return NULL;
}

static bool has_off_cpu(const struct trace *trace)
{
    return first_event(trace, true, false);
}

// An event without samples counts too, unless there is something better to show: the program was idle.
static bool has_samples(const struct trace *trace)
{
    return first_event(trace, false, false) || (samples_of(trace)->events.count && !has_off_cpu(trace));
}

// "cycles" also means "cycles:u".
static struct sonde_error *find_event(const struct trace *trace, const char *wanted, const struct sample_event **ret)
{
    SCOPED(buf) names = { 0 };
    *ret = NULL;
    VEC_EACH(event, &samples_of(trace)->events) {
        const char *name = strings_get(&trace->strings, event->name);
        size_t length = strlen(wanted);
        if (strncmp(name, wanted, length) == 0 && (!name[length] || (!*ret && strchr(":/", name[length]))))
            *ret = event;
        buf_printf(&names, "%s%s", names.size ? ", " : "", name);
    }
    return *ret
               ? NULL
               : sonde_error_create(SONDE_NOT_FOUND, "the trace has no event '%s', but %s", wanted, buf_string(&names));
}

static void add_event(struct profile *profile, const struct sample_event *event, bool by_weight)
{
    const struct table *table = &samples_of(profile->trace)->sample_table;
    const struct selection *selection = profile->selection;
    TABLE_EACH(row, table) {
        if (!event || table_get(table, row, SAMPLES_EVENT) != event->report_row)
            continue;
        int64_t ts = table_get(table, row, SAMPLES_TS), weight = by_weight ? table_get(table, row, SAMPLES_WEIGHT) : 1;
        if (event->off_cpu && by_weight && !selection->whole_time)
            weight = MAX(MIN(ts, selection->to) - MAX(ts - weight, selection->from), 0);
        else if (!selection_overlaps(selection, ts, 0))
            continue;
        profile_add(profile, table_get_row(table, row, SAMPLES_STACK), table_get_row(table, row, SAMPLES_ITID), weight);
    }
}

static struct sonde_error *collect_event(struct profile *profile)
{
    struct trace *trace = profile->trace;
    const char *wanted = request_option(profile->request, "event");
    const struct sample_event *event = first_event(trace, false, false);
    if (wanted)
        TRY(find_event(trace, wanted, &event));
    if (!event)
        return NULL;
    bool by_weight =
        profile->metric->variant == PERIOD || (event->off_cpu && !request_option(profile->request, "metric"));
    const char *name = strings_get(&trace->strings, event->name);
    const char *kind = !by_weight ? "samples" : event->nanoseconds ? "time" : "events";
    profile->what = strings_get(&trace->strings, trace_intern_format(trace, "%s %s", name, kind));
    profile->unit = by_weight && event->nanoseconds ? UNIT_NANOSECONDS : UNIT_COUNT;
    add_event(profile, event, by_weight);
    return NULL;
}

static struct sonde_error *collect_time(struct profile *profile)
{
    const struct sample_event *clock = first_event(profile->trace, false, true);
    if (profile->metric->variant == WALL && !clock && first_event(profile->trace, false, false))
        return sonde_error_create(SONDE_FAILED_PRECONDITION,
                                  "wall time needs samples that measure time; record with --cpu-event cpu-clock");
    if (profile->metric->variant == WALL)
        add_event(profile, clock, true);
    add_event(profile, first_event(profile->trace, true, false), true);
    return NULL;
}

const struct metric cpu_metrics[] = {
    { "samples", UNIT_COUNT, "CPU samples", "--cpu", has_samples, collect_event, SAMPLES },
    { "period", UNIT_COUNT, "CPU samples", "--cpu", has_samples, collect_event, PERIOD },
    { "off-cpu", UNIT_NANOSECONDS, "off-CPU time", "--cpu --off-cpu", has_off_cpu, collect_time, OFF_CPU },
    { "wall", UNIT_NANOSECONDS, "time on and off the CPU", "--cpu --off-cpu", has_off_cpu, collect_time, WALL },
    { 0 },
};
