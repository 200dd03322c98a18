#include "plugins/power/battery.h"

#include <math.h>

#include "proto/message.h"

#define UNIT(name) PB__POWER_READING__UNIT__##name

static const struct {
    const char *name;     // Of its reading, if it has one.
    const char *files[2]; // The first that exists.
    double scale;
    Pb__PowerReading__Unit unit;
} quantities[BATTERY_VALUES] = {
    [BATTERY_LEVEL] = { "level", { "capacity" }, 1, UNIT(PERCENT) },
    [BATTERY_VOLTAGE] = { "voltage", { "voltage_now", "voltage_avg" }, 1e-6, UNIT(VOLTS) },
    [BATTERY_CURRENT] = { "current", { "current_now", "current_avg" }, 1e-6, UNIT(AMPERES) },
    [BATTERY_CHARGE] = { "charge", { "charge_now" }, 1e-6, UNIT(AMPERE_HOURS) },
    [BATTERY_FULL_CHARGE] = { NULL, { "charge_full" }, 1e-6 },
    [BATTERY_ENERGY] = { "energy", { "energy_now" }, 1e-6, UNIT(WATT_HOURS) },
    [BATTERY_FULL_ENERGY] = { NULL, { "energy_full" }, 1e-6 },
    [BATTERY_TEMPERATURE] = { "temperature", { "temp" }, 0.1, UNIT(CELSIUS) },
    [BATTERY_POWER] = { NULL, { "power_now", "power_avg" }, 1e-6 },
    [BATTERY_CHARGING] = { "charging", { NULL }, 1, UNIT(STATE) },
};

void reading_put(struct buf *out, uint32_t field, const char *name, Pb__PowerReading__Unit unit, double value)
{
    Pb__PowerReading reading = PB__POWER_READING__INIT;
    reading.name = (char *)name;
    reading.unit = unit;
    reading.value = value;
    if (!isnan(value))
        message_put(out, field, &reading.base);
}

double reading_of(struct node *node, double scale)
{
    int64_t number;
    // Dividing keeps 11.4 V from becoming 11.399999.
    return node_number(node, &number) ? (double)number / (1 / scale) : NAN;
}

void battery_init(struct battery *battery, struct node_set *set, const char *folder)
{
    battery->meter.fit = FITS_DEVICE;
    battery->status = node_set_add(set, folder, "status");
    battery->present = node_set_add(set, folder, "present");
    for (size_t i = 0; i < BATTERY_VALUES; i++) {
        for (size_t j = 0; j < COUNT_OF(quantities[i].files) && quantities[i].files[j] && !battery->nodes[i]; j++)
            battery->nodes[i] = node_set_add(set, folder, quantities[i].files[j]);
    }
}

// The ABI makes a discharge negative, but ACPI and others give only the size. So the status decides where it can.
static void find_direction(struct battery *battery)
{
    double *values = battery->values;
    bool charges = node_says(battery->status, "Charging"), discharges = node_says(battery->status, "Discharging");
    bool rests = node_says(battery->status, "Full") || node_says(battery->status, "Not charging");
    if (charges || discharges)
        values[BATTERY_CURRENT] = copysign(values[BATTERY_CURRENT], charges ? 1 : -1);
    else if (battery->status && !battery->status->is_fresh && values[BATTERY_CURRENT] > 0)
        values[BATTERY_CURRENT] = NAN;
    if (charges || discharges || rests)
        values[BATTERY_CHARGING] = charges;
    battery->is_discharging =
        discharges || (!charges && !rests && (values[BATTERY_CURRENT] < 0 || values[BATTERY_POWER] < 0));
}

static void update_meter(struct battery *battery)
{
    const double *values = battery->values;
    struct meter *meter = &battery->meter;
    const struct {
        enum battery_value source;
        double value;
    } ways[] = {
        { BATTERY_POWER, fabs(values[BATTERY_POWER]) },
        { BATTERY_CURRENT, fabs(values[BATTERY_CURRENT] * values[BATTERY_VOLTAGE]) },
        { BATTERY_ENERGY, values[BATTERY_ENERGY] },
    };
    for (size_t i = 0; battery->is_discharging && i < COUNT_OF(ways); i++) {
        if (isnan(ways[i].value))
            continue;
        uint64_t time = battery->nodes[ways[i].source]->answer.time;
        if (ways[i].source == BATTERY_ENERGY)
            meter_count(meter, time, -3600 * ways[i].value, 0);
        else
            meter_integrate(meter, time, ways[i].value);
        return;
    }
    meter_break(meter);
}

void battery_update(struct battery *battery)
{
    double *values = battery->values;
    bool is_absent = node_says(battery->present, "0");
    for (size_t i = 0; i < BATTERY_VALUES; i++)
        values[i] = is_absent ? NAN : reading_of(battery->nodes[i], quantities[i].scale);
    if (!battery->nodes[BATTERY_LEVEL])
        values[BATTERY_LEVEL] =
            100 * (values[BATTERY_FULL_ENERGY] > 0   ? values[BATTERY_ENERGY] / values[BATTERY_FULL_ENERGY]
                   : values[BATTERY_FULL_CHARGE] > 0 ? values[BATTERY_CHARGE] / values[BATTERY_FULL_CHARGE]
                                                     : NAN);
    battery->is_discharging = false;
    if (!is_absent)
        find_direction(battery);
    update_meter(battery);
}

void battery_put_readings(const struct battery *battery, struct buf *out, uint32_t field)
{
    for (size_t i = 0; i < BATTERY_VALUES; i++) {
        if (quantities[i].name)
            reading_put(out, field, sysfs_name("%s/%s", battery->meter.name.text, quantities[i].name).text,
                        quantities[i].unit, battery->values[i]);
    }
}

static int32_t whole(double value)
{
    return fabs(value) < INT32_MAX ? (int32_t)lround(value) : 0;
}

bool battery_describe(const struct battery *battery, Pb__RealBattery *message, int32_t *current)
{
    const double *values = battery->values;
    pb__real_battery__init(message);
    message->capacity = whole(1000 * values[BATTERY_FULL_CHARGE]);
    message->gas_gauge = whole(1000 * values[BATTERY_CHARGE]);
    message->level = whole(values[BATTERY_LEVEL]);
    message->charge = whole(values[BATTERY_CHARGING]);
    message->current = *current = whole(1000 * values[BATTERY_CURRENT]);
    message->real_current = current;
    message->n_real_current = !isnan(values[BATTERY_CURRENT]);
    return message->n_real_current || !isnan(values[BATTERY_LEVEL]) || !isnan(values[BATTERY_CHARGE]);
}
