#include "plugins/power/sample.h"

#include <math.h>

#include "proto/pb.h"

enum {
    TOP_PROCESSES = 10,
    MOST_THREADS = 4096,
};

// Fields that are appended one by one.
enum {
    REPORT_REAL_BATTERY = 5,
    REPORT_APP_STATISTIC = 6,
    REPORT_APP_DETAIL = 7,
    REPORT_COMPONENT_TOP = 8,
    REPORT_THERMAL_REPORT = 10,
    REPORT_READINGS = 1000,
    REPORT_METERS = 1001,
    REPORT_SHARES = 1002,
    REPORT_ESTIMATE_BASIS = 1003,
    DETAIL_CPU = 1,
    CPU_THREAD_COUNT = 1,
    CPU_THREAD_LOAD = 2,
    CPU_THREAD_NAME = 3,
    CPU_THREAD_TIME = 4,
    CPU_THREAD_ENERGY = 5,
};

static void put_batteries(const struct sensors *sensors, struct buf *out)
{
    bool is_described = false;
    VEC_EACH(battery, &sensors->batteries) {
        battery_put_readings(battery, out, REPORT_READINGS);
        Pb__RealBattery message;
        int32_t current;
        if (is_described || !battery_describe(battery, &message, &current))
            continue;
        VEC_EACH(gauge, &sensors->gauges)
            message.screen |= gauge->role == GAUGE_BACKLIGHT && gauge->value > 0;
        message_put(out, REPORT_REAL_BATTERY, &message.base);
        is_described = true;
    }
}

static bool is_on_case(const struct gauge *zone)
{
    return strcasestr(zone->name.text, "skin") || strcasestr(zone->name.text, "shell");
}

static void put_thermal_report(const struct sensors *sensors, struct buf *out)
{
    Pb__ThermalReport report = PB__THERMAL_REPORT__INIT;
    const struct gauge *shell = NULL;
    VEC_EACH(zone, &sensors->gauges) {
        if (zone->role != GAUGE_ZONE || isnan(zone->value))
            continue;
        if (!shell || (is_on_case(zone) == is_on_case(shell) ? zone->value > shell->value : is_on_case(zone)))
            shell = zone;
        for (int trip = 0; trip < TRIPS; trip++)
            report.thermal_level = MAX(report.thermal_level, zone->value >= zone->trips[trip] ? trip + 1 : 0);
    }
    if (!shell)
        return;
    report.shell_temp = llround(shell->value);
    report.zone = (char *)shell->name.text;
    message_put(out, REPORT_THERMAL_REPORT, &report.base);
}

static void put_gauges(const struct power_sample *sample, struct buf *out)
{
    VEC_EACH(gauge, &sample->sensors.gauges) {
        bool is_thermal = gauge->unit == PB__POWER_READING__UNIT__CELSIUS || gauge->role == GAUGE_THROTTLES ||
                          strncmp(gauge->name.text, "cooling/", strlen("cooling/")) == 0;
        if (sample->types & (is_thermal ? POWER_TYPE(THERMAL_REPORT) : POWER_TYPE(REAL_BATTERY)))
            reading_put(out, REPORT_READINGS, gauge->name.text, gauge->unit, gauge->value);
    }
}

static void put_meters(const struct sensors *sensors, struct buf *out)
{
    VEC_EACH(item, &sensors->meters) {
        struct meter *meter = *item;
        Pb__PowerInterval interval = PB__POWER_INTERVAL__INIT;
        interval.name = meter->name.text;
        interval.from = meter->from;
        interval.to = meter->to;
        interval.joules = meter->joules;
        interval.counted = meter->is_counted;
        if (meter->has_interval)
            message_put(out, REPORT_METERS, &interval.base);
    }
}

static void put_shares(struct shares *shares, struct buf *out)
{
    pb_put_string(out, REPORT_ESTIMATE_BASIS, buf_string(&shares->basis));
    VEC_EACH(share, &shares->processes) {
        Pb__PowerShare message = PB__POWER_SHARE__INIT;
        message.pid = share->process->stat.pid;
        message.start_time = share->process->start_time;
        message.name = (char *)share->process->name;
        message.cpu_time_ns = proc_ticks_to_ns(share->ticks);
        message.estimated_joules = shares->joules_per_tick * (double)share->ticks;
        message_put(out, REPORT_SHARES, &message.base);
    }
}

static int64_t millijoules(const struct shares *shares, uint64_t ticks)
{
    return llround(1000 * shares->joules_per_tick * (double)ticks);
}

static void put_app_statistic(const struct shares *shares, struct buf *out)
{
    uint64_t ticks = 0;
    bool has_target = false;
    VEC_EACH(share, &shares->processes) {
        has_target |= share->process->target != NULL;
        ticks += share->process->target ? share->ticks : 0;
    }
    Pb__AppStatisticCommon cpu = PB__APP_STATISTIC_COMMON__INIT;
    cpu.time = (int64_t)ticks_to_ms(ticks);
    cpu.energy = millijoules(shares, ticks);
    Pb__AppStatistic statistic = PB__APP_STATISTIC__INIT;
    statistic.cpu = &cpu;
    if (has_target)
        message_put(out, REPORT_APP_STATISTIC, &statistic.base);
}

static void put_app_detail(const struct power_sample *sample, struct buf *out)
{
    const struct shares *shares = &sample->shares;
    const struct thread_share *threads = shares->threads.items;
    size_t count = MIN(shares->threads.count, MOST_THREADS);
    if (!count)
        return;
    size_t detail = pb_begin(out, REPORT_APP_DETAIL), cpu = pb_begin(out, DETAIL_CPU);
    pb_put_uint(out, CPU_THREAD_COUNT, count);
    for (size_t i = 0; i < count; i++)
        pb_put_text(out, CPU_THREAD_NAME, threads[i].name, strlen(threads[i].name));
    static const uint32_t fields[] = { CPU_THREAD_LOAD, CPU_THREAD_TIME, CPU_THREAD_ENERGY };
    for (size_t field = 0; field < COUNT_OF(fields) - !shares->basis.size; field++) {
        size_t array = pb_begin(out, fields[field]);
        for (size_t i = 0; i < count; i++) {
            const int64_t values[] = { llround(power_cpu_percent(sample, threads[i].ticks)),
                                       (int64_t)ticks_to_ms(threads[i].ticks), millijoules(shares, threads[i].ticks) };
            pb_append_varint(out, (uint64_t)values[field]);
        }
        pb_end(out, array);
    }
    pb_end(out, cpu);
    pb_end(out, detail);
}

static void put_component_top(const struct power_sample *sample, struct buf *out)
{
    char *names[TOP_PROCESSES];
    int64_t uids[TOP_PROCESSES], loads[TOP_PROCESSES];
    Pb__ComponentTopCpu cpu = PB__COMPONENT_TOP_CPU__INIT;
    VEC_EACH(share, &sample->shares.processes) {
        if (!share->ticks || cpu.count == TOP_PROCESSES)
            break;
        names[cpu.count] = (char *)share->process->name;
        uids[cpu.count] = share->process->uid;
        loads[cpu.count++] = llround(power_cpu_percent(sample, share->ticks));
    }
    cpu.appname = names;
    cpu.uid = uids;
    cpu.load = loads;
    cpu.n_appname = cpu.n_uid = cpu.n_load = (size_t)cpu.count;
    Pb__ComponentTop top = PB__COMPONENT_TOP__INIT;
    top.cpu = &cpu;
    if (cpu.count)
        message_put(out, REPORT_COMPONENT_TOP, &top.base);
}

void power_sample_put(struct power_sample *sample, struct buf *out)
{
    put_gauges(sample, out);
    if (sample->types & POWER_TYPE(REAL_BATTERY))
        put_batteries(&sample->sensors, out);
    if (sample->types & POWER_TYPE(THERMAL_REPORT))
        put_thermal_report(&sample->sensors, out);
    if (sample->types & (POWER_TYPE(REAL_BATTERY) | POWER_TYPE(COMPONENT_TOP)))
        put_meters(&sample->sensors, out);
    if (sample->types & (POWER_TYPE(APP_STATISTIC) | POWER_TYPE(APP_DETAIL) | POWER_TYPE(COMPONENT_TOP)))
        put_shares(&sample->shares, out);
    if (sample->types & POWER_TYPE(APP_STATISTIC))
        put_app_statistic(&sample->shares, out);
    if (sample->types & POWER_TYPE(APP_DETAIL))
        put_app_detail(sample, out);
    if (sample->types & POWER_TYPE(COMPONENT_TOP))
        put_component_top(sample, out);
}
