#include "plugins/power/sensors.h"

#include <math.h>

static void update_rail(struct rail *rail)
{
    struct node *power = rail->microwatts ? rail->microwatts : rail->milliamperes;
    double joules = reading_of(rail->microjoules, 1e-6);
    double watts =
        rail->microwatts ? reading_of(power, 1e-6) : reading_of(power, 1e-3) * reading_of(rail->millivolts, 1e-3);
    if (!isnan(joules))
        meter_count(&rail->meter, rail->microjoules->answer.time, joules, rail->range);
    else if (!isnan(watts))
        meter_integrate(&rail->meter, power->answer.time, watts);
    else if (!rail->microjoules)
        meter_break(&rail->meter);
}

static int compare_meters(const void *left, const void *right)
{
    const struct meter *a = *(struct meter *const *)left, *b = *(struct meter *const *)right;
    if (a->has_interval != b->has_interval)
        return b->has_interval - a->has_interval;
    if (a->has_interval && meter_watts(a) != meter_watts(b))
        return meter_watts(a) < meter_watts(b) ? 1 : -1;
    return strcmp(a->name.text, b->name.text);
}

struct sonde_error *sensors_read(struct sensors *sensors)
{
    VEC_EACH(sleeper, &sensors->sleepers) {
        bool is_asleep = sysfs_is_asleep(sleeper->device.text);
        for (size_t i = sleeper->first_node; i < sleeper->end_node; i++)
            sensors->set.nodes.items[i]->is_resting = is_asleep;
    }
    TRY(nodes_read(&sensors->set.nodes));
    VEC_EACH(meter, &sensors->meters)
        (*meter)->has_interval = false;
    VEC_EACH(battery, &sensors->batteries)
        battery_update(battery);
    VEC_EACH(rail, &sensors->rails)
        update_rail(rail);
    VEC_EACH(gauge, &sensors->gauges) {
        gauge->previous = isnan(gauge->value) ? gauge->previous : gauge->value;
        gauge->value = reading_of(gauge->node, gauge->scale);
        // Drivers say "no reading" with a temperature at or below absolute zero.
        if (gauge->unit == PB__POWER_READING__UNIT__CELSIUS && gauge->value <= -273)
            gauge->value = NAN;
    }
    vec_sort(&sensors->meters, compare_meters);
    return NULL;
}

void sensors_deinit(struct sensors *sensors)
{
    node_set_deinit(&sensors->set);
    vec_deinit(&sensors->batteries);
    vec_deinit(&sensors->gauges);
    vec_deinit(&sensors->rails);
    vec_deinit(&sensors->sleepers);
    vec_deinit(&sensors->meters);
}
