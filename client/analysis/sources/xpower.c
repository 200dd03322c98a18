// xpower-plugin: sensors, energy, estimates for processes and abnormal events, as tables and as counters.
#include <math.h>

#include "client/analysis/sources/span.h"
#include "client/analysis/track/counters.h"
#include "client/analysis/track/tasks.h"
#include "proto/xpower.pb-c.h"

#define UNIT(name) PB__POWER_READING__UNIT__##name
#define TYPE(name) PB__ABNORMAL_EVENT_INFO__ABNORMAL_TYPE__##name

struct xpower {
    struct trace *trace;
    struct table readings, energy, processes, threads, events;
    struct map last_events; // From a kind and a subject to a row.
};

DEFINE_TABLE(reading_spec, "power_reading", { "ts", COLUMN_START }, { "sensor", COLUMN_TEXT }, { "unit", COLUMN_TEXT },
             { "value", COLUMN_REAL });
DEFINE_TABLE(energy_spec, "power_energy", { "ts", COLUMN_START }, { "dur", COLUMN_DURATION }, { "meter", COLUMN_TEXT },
             { "joules", COLUMN_REAL }, { "counted" });
DEFINE_TABLE(process_spec, "power_process", { "ts", COLUMN_START }, { "dur", COLUMN_DURATION }, { "ipid" },
             { "cpu_time" }, { "estimated_joules", COLUMN_REAL }, { "basis", COLUMN_TEXT });
DEFINE_TABLE(thread_spec, "power_thread", { "ts", COLUMN_START }, { "dur", COLUMN_DURATION }, { "name", COLUMN_TEXT },
             { "cpu_time" }, { "estimated_joules", COLUMN_REAL });
DEFINE_TABLE(event_spec, "power_event", { "ts", COLUMN_START }, { "dur", COLUMN_DURATION }, { "kind", COLUMN_TEXT },
             { "subject", COLUMN_TEXT }, { "worst", COLUMN_REAL }, { "threshold", COLUMN_REAL },
             { "text", COLUMN_TEXT });

enum {
    EVENT_TS = 0,
    EVENT_DUR = 1,
    EVENT_WORST = 4,
};

static const char *const unit_names[] = {
    [UNIT(PERCENT)] = "%",     [UNIT(VOLTS)] = "V",   [UNIT(AMPERES)] = "A",   [UNIT(AMPERE_HOURS)] = "Ah",
    [UNIT(WATT_HOURS)] = "Wh", [UNIT(CELSIUS)] = "C", [UNIT(STATE)] = "state",
};

static int64_t finite_cell(double value)
{
    return isfinite(value) ? real_cell(value) : NO_VALUE;
}

static void count(struct trace *trace, int64_t ts, const char *name, const char *unit, double value)
{
    string_id label = trace_intern_format(trace, "%s (%s)", name, unit);
    counters_add_real(trace, counters_find(trace, COUNTER_SYSTEM, 0, label), ts, value);
}

static void add_reading(struct xpower *power, int64_t ts, const char *name, Pb__PowerReading__Unit unit, double value)
{
    struct trace *trace = power->trace;
    if ((size_t)unit >= COUNT_OF(unit_names) || !isfinite(value))
        return;
    TABLE_ADD(&power->readings, ts, trace_intern_string(trace, name), trace_intern_string(trace, unit_names[unit]),
              real_cell(value));
    count(trace, ts, name, unit_names[unit], value);
}

// hiprofiler has only these, and its zeros are readings.
static void add_hiprofiler_readings(struct xpower *power, int64_t ts, const Pb__OptimizeReport *report)
{
    const Pb__RealBattery *battery = report->real_battery;
    if (battery) {
        add_reading(power, ts, "battery/level", UNIT(PERCENT), (double)battery->level);
        add_reading(power, ts, "battery/charge", UNIT(AMPERE_HOURS), (double)battery->gas_gauge / 1000);
        add_reading(power, ts, "battery/charging", UNIT(STATE), (double)battery->charge);
        add_reading(power, ts, "screen", UNIT(STATE), (double)battery->screen);
        double sum = 0;
        for (size_t i = 0; i < battery->n_real_current; i++)
            sum += battery->real_current[i];
        if (battery->n_real_current)
            add_reading(power, ts, "battery/current", UNIT(AMPERES), sum / (double)battery->n_real_current / 1000);
    }
    if (report->thermal_report) {
        add_reading(power, ts, "thermal/shell", UNIT(CELSIUS), (double)report->thermal_report->shell_temp);
        add_reading(power, ts, "thermal/level", UNIT(STATE), (double)report->thermal_report->thermal_level);
    }
}

static void add_interval(struct xpower *power, const struct delivery *delivery, const Pb__PowerInterval *meter)
{
    struct trace *trace = power->trace;
    struct span span = span_of(trace, delivery, meter->from, meter->to);
    if (!span.dur || !isfinite(meter->joules))
        return;
    TABLE_ADD(&power->energy, span.ts, span.dur, trace_intern_string(trace, meter->name), real_cell(meter->joules),
              meter->counted != 0);
    count(trace, span.ts, meter->name, "W", meter->joules / span_seconds(span));
}

static void add_share(struct xpower *power, struct span span, const Pb__PowerShare *share, string_id basis)
{
    struct trace *trace = power->trace;
    row_id ipid = tasks_process_started(trace, share->pid, (int64_t)share->start_time);
    tasks_name_process(trace, ipid, trace_intern_string(trace, share->name));
    int64_t joules = basis ? finite_cell(share->estimated_joules) : NO_VALUE;
    TABLE_ADD(&power->processes, span.ts, span.dur, ipid, (int64_t)MIN(share->cpu_time_ns, TIME_LIMIT), joules,
              nonzero_cell(basis));
    if (joules != NO_VALUE)
        counters_put_real(trace, COUNTER_PROCESS, ipid, "estimated power (W)", span.ts,
                          share->estimated_joules / span_seconds(span));
}

static void add_threads(struct xpower *power, struct span span, const Pb__AppDetailCPU *cpu)
{
    for (size_t i = 0; i < MIN(cpu->n_thread_name, cpu->n_thread_time); i++) {
        int64_t ms = MIN(MAX(cpu->thread_time[i], 0), INT32_MAX);
        TABLE_ADD(&power->threads, span.ts, span.dur, trace_intern_string(power->trace, cpu->thread_name[i]),
                  ms * (int64_t)NS_PER_MS,
                  i < cpu->n_thread_energy ? real_cell((double)cpu->thread_energy[i] / 1000) : NO_VALUE);
    }
}

static const char *name_of(Pb__AbnormalEventInfo__AbnormalType type)
{
    const ProtobufCEnumValue *value =
        protobuf_c_enum_descriptor_get_value(&pb__abnormal_event_info__abnormal_type__descriptor, (int)type);
    return value ? value->name : "UNKNOWN";
}

// Samples in a row that cross one threshold make one event.
static void add_event(struct xpower *power, struct span span, const Pb__AbnormalEventInfo *event)
{
    struct trace *trace = power->trace;
    struct table *events = &power->events;
    string_id kind = trace_intern_string(trace, name_of(event->abnormal_type));
    string_id subject = trace_intern_string(trace, event->subject);
    uint64_t key = (uint64_t)kind << 32 | subject;
    const uint64_t *last = map_find(&power->last_events, key);
    row_id row = last ? (row_id)*last : NO_ROW;
    int64_t start = table_get(events, row, EVENT_TS);
    if (start != NO_VALUE && start + table_get(events, row, EVENT_DUR) == span.ts) {
        double worst = real_of_cell(table_get(events, row, EVENT_WORST));
        table_set(events, row, EVENT_DUR, span.ts + span.dur - start);
        if (event->abnormal_type == TYPE(LOW_BATTERY) ? event->value < worst : event->value > worst)
            table_set(events, row, EVENT_WORST, finite_cell(event->value));
        return;
    }
    row = TABLE_ADD(events, span.ts, span.dur, kind, nonzero_cell(subject),
                    subject ? finite_cell(event->value) : NO_VALUE,
                    event->threshold > 0 ? finite_cell(event->threshold) : NO_VALUE,
                    trace_intern_format(trace, "%s %s", name_of(event->abnormal_type), event->subject));
    trace->failed |= !map_put(&power->last_events, key, row);
}

static bool xpower_decode(void *state, struct delivery *delivery)
{
    struct xpower *power = state;
    struct trace *trace = power->trace;
    AUTO_PB(Pb__OptimizeReport) report = NULL;
    if (!payload_unpack(trace, delivery->record.payload, &pb__optimize_report__descriptor, &report))
        return false;
    struct span span = span_of(trace, delivery, report->from, report->to);
    if (!report->to)
        add_hiprofiler_readings(power, delivery->ts, report);
    else if (!span.dur)
        span.ts = trace_time(trace, CLOCK_BOOTTIME, report->to);
    for (size_t i = 0; i < report->n_readings; i++)
        add_reading(power, delivery->ts, report->readings[i]->name, report->readings[i]->unit,
                    report->readings[i]->value);
    for (size_t i = 0; i < report->n_meters; i++)
        add_interval(power, delivery, report->meters[i]);
    for (size_t i = 0; span.dur && i < report->n_shares; i++)
        add_share(power, span, report->shares[i], trace_intern_string(trace, report->estimate_basis));
    if (span.dur && report->app_detail && report->app_detail->cpu)
        add_threads(power, span, report->app_detail->cpu);
    for (size_t i = 0; report->abnormal_events && i < report->abnormal_events->n_events; i++)
        add_event(power, span, report->abnormal_events->events[i]);
    return true;
}

static void xpower_init(void *state, struct trace *trace)
{
    struct xpower *power = state;
    power->trace = trace;
    trace_add_table(trace, &power->readings, &reading_spec);
    trace_add_table(trace, &power->energy, &energy_spec);
    trace_add_table(trace, &power->processes, &process_spec);
    trace_add_table(trace, &power->threads, &thread_spec);
    trace_add_table(trace, &power->events, &event_spec);
}

static void xpower_deinit(void *state)
{
    map_deinit(&((struct xpower *)state)->last_events);
}

const struct module xpower_module = {
    .state_size = sizeof(struct xpower),
    .init = xpower_init,
    .deinit = xpower_deinit,
    .plugins = { "xpower-plugin" },
    .polled = true,
    .decode = xpower_decode,
};
