// --power
#include <math.h>

#include "client/cli/record/interval.h"
#include "client/cli/record/sources.h"
#include "proto/xpower.pb-c.h"

enum {
    POWER,
    INTERVAL,
    METER,
    LIMIT
};

struct power {
    uint64_t interval;
    const char *meter;
    double celsius, watts;
};

static struct sonde_error *take_limit(struct power *power, const char *text)
{
    char *unit;
    double number = strtod(text, &unit);
    double *limit = strcmp(unit, "W") == 0 ? &power->watts : strcmp(unit, "C") == 0 ? &power->celsius : NULL;
    if (!limit || !isfinite(number) || number <= 0)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "give watts or degrees Celsius above 0, such as 4.5W or 80C");
    *limit = number;
    return NULL;
}

static struct sonde_error *take_option(void *state, int option, const char *value)
{
    struct power *power = state;
    if (option == METER)
        power->meter = value;
    if (option == LIMIT)
        return take_limit(power, value);
    return option == INTERVAL ? interval_parse(value, &power->interval) : NULL;
}

static struct sonde_error *add_plugins(void *state, struct plan *plan)
{
    const struct power *power = state;
    Pb__XpowerConfig config = PB__XPOWER_CONFIG__INIT;
    config.max_celsius = power->celsius;
    config.max_watts = power->watts;
    if (power->meter)
        config.cpu_meter = (char *)power->meter;
    return plan_add_plugin(plan, "xpower-plugin", interval_or_default(power->interval, plan), &config.base);
}

const struct source_family power_family = {
    .help = "  --power               batteries, temperatures, throttling and energy\n"
            "  --power-interval T    how often (default: as for --stats)\n"
            "  --power-meter NAME    the meter whose energy is shared out among processes\n"
            "  --power-limit 5W|80C  what counts as an abnormal event; repeat it for both\n",
    .options =
        (const struct option[]){
            { "power", no_argument, NULL, POWER },
            { "power-interval", required_argument, NULL, INTERVAL },
            { "power-meter", required_argument, NULL, METER },
            { "power-limit", required_argument, NULL, LIMIT },
            { 0 },
        },
    .state_size = sizeof(struct power),
    .take_option = take_option,
    .add_plugins = add_plugins,
};
