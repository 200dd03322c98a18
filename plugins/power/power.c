// xpower-plugin: batteries, temperatures and energy, and an estimate of each process's part in it.
#include <math.h>

#include "common/clock.h"
#include "plugins/builtin.h"
#include "plugins/power/sample.h"

#define ALL_TYPES (2 * POWER_TYPE(THERMAL_REPORT) - 1)
#define PROCESS_TYPES (ALL_TYPES & ~(POWER_TYPE(REAL_BATTERY) | POWER_TYPE(THERMAL_REPORT)))

struct power {
    struct poller poller;
    struct power_sample sample;
};

static int64_t milliseconds(const struct sonde_host *host, uint64_t time, int clock)
{
    return (int64_t)(host->convert_time(host, time, clock) / NS_PER_MS);
}

static struct sonde_error *power_sample(struct poller *poller)
{
    struct power_sample *sample = &((struct power *)poller)->sample;
    const struct sonde_host *host = poller->host;
    uint64_t now = MAX(clock_boottime(), sample->to + 1);
    if (sample->types & PROCESS_TYPES)
        TRY(shares_update(&sample->shares, poller, sample->types & POWER_TYPE(APP_DETAIL), sample->to));
    // Only now: the CPU time of a lost sample turns up in the next, whose interval must then cover both.
    sample->from = sample->to;
    sample->to = now;
    TRY(sensors_read(&sample->sensors));
    shares_estimate(&sample->shares, &sample->sensors, (double)(sample->to - sample->from) / (double)NS_PER_S);

    Pb__OptimizeReport report = PB__OPTIMIZE_REPORT__INIT;
    // SmartPerf skips a report that starts when another did.
    uint64_t start = sample->from ? sample->from : sample->to - NS_PER_MS;
    report.start_time = milliseconds(host, start, CLOCK_REALTIME);
    report.end_time = milliseconds(host, sample->to, CLOCK_REALTIME);
    report.start_time_b = (int64_t)(start / NS_PER_MS);
    report.end_time_b = (int64_t)(sample->to / NS_PER_MS);
    report.from = sample->from;
    report.to = sample->to;
    report.bundle_name = sample->config->bundle_name;
    report.message_type = sample->types;
    message_pack(&report.base, &poller->out);
    power_sample_put(sample, &poller->out);
    if (sample->types & POWER_TYPE(ABNORMAL_EVENTS))
        power_events_put(sample, &report, &poller->out);
    return NULL;
}

static struct sonde_error *choose_meter(struct sensors *sensors, const char *name)
{
    SCOPED(buf) names = { 0 };
    VEC_EACH(meter, &sensors->meters) {
        if (strcmp((*meter)->name.text, name) == 0) {
            (*meter)->fit = FITS_BY_CHOICE;
            return NULL;
        }
        buf_printf(&names, "%s%s", names.size ? ", " : "", (*meter)->name.text);
    }
    return sonde_error_create(SONDE_INVALID_ARGUMENT, "there is no meter '%s'; this device has %s", name,
                              names.size ? buf_string(&names) : "none");
}

static struct sonde_error *take_config(struct power_sample *sample, const struct sonde_host *host)
{
    const Pb__XpowerConfig *config = sample->config;
    for (size_t i = 0; i < config->n_message_type; i++) {
        if ((unsigned)config->message_type[i] > PB__XPOWER_MESSAGE_TYPE__THERMAL_REPORT)
            return sonde_error_create(SONDE_INVALID_ARGUMENT,
                                      "message_type %d is unknown; give 0 to 5, or none for all",
                                      (int)config->message_type[i]);
        sample->types |= 1U << config->message_type[i];
    }
    sample->types = sample->types ? sample->types : ALL_TYPES;
    const double thresholds[] = { config->max_celsius, config->max_watts, config->min_battery_percent,
                                  config->max_cpu_percent };
    for (size_t i = 0; i < COUNT_OF(thresholds); i++) {
        if (!isfinite(thresholds[i]) || thresholds[i] < 0)
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "%g is no threshold; give a positive one, or none",
                                      thresholds[i]);
    }
    TRY(sensors_find(&sample->sensors, host));
    return config->cpu_meter[0] ? choose_meter(&sample->sensors, config->cpu_meter) : NULL;
}

static void note_no_basis(const struct sonde_host *host, const struct sensors *sensors)
{
    VEC_EACH(meter, &sensors->meters) {
        if ((*meter)->fit != FITS_NOT)
            return;
    }
    if (sensors->meters.count)
        host->note(host,
                   "no estimates for processes: no meter is known to feed the CPU; name one, such as %s, with "
                   "--power-meter or cpu_meter",
                   sensors->meters.items[0]->name.text);
}

static int power_configure(struct poller *poller)
{
    struct power_sample *sample = &((struct power *)poller)->sample;
    const struct sonde_host *host = poller->host;
    sample->config = poller->config;
    int status = plugin_status(host, take_config(sample, host));
    if (!status && sample->types & PROCESS_TYPES) {
        note_no_basis(host, &sample->sensors);
        status = poller_probe(host, "stat");
    }
    if (!status && sample->config->bundle_name[0])
        status = host->authorize(host, 0, sample->config->bundle_name, true);
    return status;
}

static void power_deinit(struct poller *poller)
{
    struct power_sample *sample = &((struct power *)poller)->sample;
    sensors_deinit(&sample->sensors);
    shares_deinit(&sample->shares);
}

static int power_prepare(const struct sonde_host *host, const void *config, size_t size, void **state)
{
    static const struct poller_type type = {
        .size = sizeof(struct power),
        .config = &pb__xpower_config__descriptor,
        .configure = power_configure,
        .sample = power_sample,
        .deinit = power_deinit,
    };
    return poller_prepare(&type, host, config, size, state);
}

static int power_probe(const struct sonde_host *host)
{
    SCOPED(sensors) sensors = { 0 };
    int status = plugin_status(host, sensors_find(&sensors, host));
    if (!status)
        note_no_basis(host, &sensors);
    return status;
}

const struct sonde_plugin xpower_plugin = {
    PLUGIN_BUILTIN("xpower-plugin"),
    .summary = "Batteries, temperatures, throttling and energy; estimates for processes",
    .probe = power_probe,
    .prepare = power_prepare,
    POLLER_VERBS,
};
