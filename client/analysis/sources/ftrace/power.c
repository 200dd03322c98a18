// CPU frequencies, idle states and clock rates, as counters.
#include "client/analysis/sources/ftrace/events.h"
#include "client/analysis/track/counters.h"

struct power {
    struct trace *trace;
    string_id frequency, idle;
};

static void on_frequency(void *state, const struct kernel_event *event)
{
    struct power *power = state;
    counters_add(power->trace, counters_find(power->trace, COUNTER_CPU, (uint32_t)event->values[1], power->frequency),
                 event->ts, event->values[0]);
}

// The kernel says (u32)-1 for leaving idle, which becomes 0.
static void on_idle(void *state, const struct kernel_event *event)
{
    struct power *power = state;
    counters_add(power->trace, counters_find(power->trace, COUNTER_CPU, (uint32_t)event->values[1], power->idle),
                 event->ts, (uint32_t)event->values[0] + 1);
}

static void on_limits(void *state, const struct kernel_event *event)
{
    struct trace *trace = ((struct power *)state)->trace;
    uint32_t cpu = (uint32_t)event->values[2];
    counters_put(trace, COUNTER_CPU, cpu, "cpu_frequency_limits_min", event->ts, event->values[0]);
    counters_put(trace, COUNTER_CPU, cpu, "cpu_frequency_limits_max", event->ts, event->values[1]);
}

static void on_clock_rate(void *state, const struct kernel_event *event)
{
    struct trace *trace = ((struct power *)state)->trace;
    counters_add(trace, counters_find(trace, COUNTER_SYSTEM, 0, (string_id)event->values[0]), event->ts,
                 event->values[1]);
}

static void power_init(void *state, struct trace *trace)
{
    *(struct power *)state =
        (struct power){ trace, trace_intern_string(trace, "cpu_frequency"), trace_intern_string(trace, "cpu_idle") };
}

const struct module power_module = { sizeof(struct power), power_init };

static const struct event_kind kinds[] = {
    { "clock_set_rate", 2002, on_clock_rate, { { 1, "", FIELD_TEXT }, { 2, " state=" } } },
    { "cpu_frequency", 2003, on_frequency, { { 1, "state=" }, { 2, " cpu_id=" } } },
    { "cpu_frequency_limits", 2004, on_limits, { { 1, "min=" }, { 2, " max=" }, { 3, " cpu_id=" } } },
    { "cpu_idle", 2005, on_idle, { { 1, "state=" }, { 2, " cpu_id=" } } },
    { NULL },
};

const struct event_group power_events = { &power_module, kinds };
