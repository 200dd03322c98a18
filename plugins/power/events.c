// Abnormal events: each sample lists the thresholds that are crossed. Nothing crosses or is crossed by NAN.
#include <math.h>

#include "common/clock.h"
#include "plugins/power/sample.h"
#include "proto/pb.h"

#define TYPE(name) PB__ABNORMAL_EVENT_INFO__ABNORMAL_TYPE__##name
#define DEFAULT_BATTERY_PERCENT 10
#define DEFAULT_CPU_PERCENT 90
#define SHORTEST_LOAD_INTERVAL (90 * NS_PER_MS) // In less, one tick more or less decides.
#define SHORTEST_COUNT_INTERVAL (9 * NS_PER_MS) // Or one step of an energy counter.

enum {
    REPORT_ABNORMAL_EVENTS = 9,
    EVENTS_EVENTS = 4,
};

struct events {
    struct buf encoded;
    int32_t count;
};

static void events_deinit(struct events *events)
{
    buf_deinit(&events->encoded);
}

static void add(struct events *events, Pb__AbnormalEventInfo__AbnormalType type, const char *subject, double value,
                double threshold)
{
    Pb__AbnormalEventInfo event = PB__ABNORMAL_EVENT_INFO__INIT;
    event.abnormal_type = type;
    event.subject = (char *)subject;
    event.value = value;
    event.threshold = threshold;
    message_put(&events->encoded, EVENTS_EVENTS, &event.base);
    events->count++;
}

static double given_or(double given, double fallback)
{
    return given > 0 ? given : fallback;
}

static void check_gauge(struct events *events, const Pb__XpowerConfig *config, const struct gauge *gauge)
{
    double limit = given_or(config->max_celsius, fmin(gauge->trips[TRIP_PASSIVE], gauge->trips[TRIP_HOT]));
    if (gauge->unit == PB__POWER_READING__UNIT__CELSIUS && gauge->value >= limit)
        add(events, TYPE(HOT), gauge->name.text, gauge->value, limit);
    else if (gauge->role == GAUGE_BRAKE && gauge->value > 0)
        add(events, TYPE(THROTTLED), gauge->name.text, gauge->value, 0);
    else if (gauge->role == GAUGE_THROTTLES && gauge->value > gauge->previous)
        add(events, TYPE(THROTTLED), gauge->name.text, gauge->value - gauge->previous, 0);
}

static void check_all(struct events *events, const struct power_sample *sample)
{
    const Pb__XpowerConfig *config = sample->config;
    VEC_EACH(gauge, &sample->sensors.gauges)
        check_gauge(events, config, gauge);
    double least_level = given_or(config->min_battery_percent, DEFAULT_BATTERY_PERCENT);
    VEC_EACH(battery, &sample->sensors.batteries) {
        if (battery->is_discharging && battery->values[BATTERY_LEVEL] <= least_level)
            add(events, TYPE(LOW_BATTERY), battery->meter.name.text, battery->values[BATTERY_LEVEL], least_level);
    }
    VEC_EACH(meter, &sample->sensors.meters) {
        bool is_coarse = (*meter)->is_counted && (*meter)->to - (*meter)->from < SHORTEST_COUNT_INTERVAL;
        if ((*meter)->has_interval && !is_coarse && meter_watts(*meter) >= given_or(config->max_watts, NAN))
            add(events, TYPE(HIGH_POWER), (*meter)->name.text, meter_watts(*meter), config->max_watts);
    }
    double most_load = given_or(config->max_cpu_percent, DEFAULT_CPU_PERCENT);
    VEC_EACH(share, &sample->shares.processes) {
        double load = power_cpu_percent(sample, share->ticks);
        if (load >= most_load && sample->to - sample->from >= SHORTEST_LOAD_INTERVAL)
            add(events, TYPE(HEAVY_LOAD), sysfs_name("%.80s (%d)", share->process->name, share->process->stat.pid).text,
                load, most_load);
    }
}

void power_events_put(const struct power_sample *sample, const Pb__OptimizeReport *times, struct buf *out)
{
    SCOPED(events) events = { 0 };
    check_all(&events, sample);
    if (!events.count)
        return;
    Pb__AbnormalEvents message = PB__ABNORMAL_EVENTS__INIT;
    message.anomaly_start_time = times->start_time;
    message.anomaly_end_time = times->end_time;
    message.count = events.count;
    size_t begin = pb_begin(out, REPORT_ABNORMAL_EVENTS);
    message_pack(&message.base, out);
    buf_append(out, events.encoded.data, events.encoded.size);
    pb_end(out, begin);
    out->failed |= events.encoded.failed;
}
