// A battery of the power_supply class. Drivers differ in which files they have, and in the sign of the current.
#pragma once

#include "plugins/power/meter.h"
#include "plugins/support/nodes.h"
#include "proto/xpower.pb-c.h"

enum battery_value {
    BATTERY_LEVEL,
    BATTERY_VOLTAGE,
    BATTERY_CURRENT, // Positive while it charges.
    BATTERY_CHARGE,
    BATTERY_FULL_CHARGE,
    BATTERY_ENERGY,
    BATTERY_FULL_ENERGY,
    BATTERY_TEMPERATURE,
    BATTERY_POWER,
    BATTERY_CHARGING,
    BATTERY_VALUES,
};

struct battery {
    struct meter meter; // Of what it gives while it discharges. Its name is the battery's.
    struct node *nodes[BATTERY_VALUES], *status, *present;
    double values[BATTERY_VALUES]; // NAN where unknown.
    bool is_discharging;
};

void battery_init(struct battery *battery, struct node_set *set, const char *folder);

// After its nodes were read.
void battery_update(struct battery *battery);

// Appends each known value as a PowerReading in that field.
void battery_put_readings(const struct battery *battery, struct buf *out, uint32_t field);

// In hiprofiler's form. False if nothing is known.
bool battery_describe(const struct battery *battery, Pb__RealBattery *message, int32_t *current);

// For all sensors. Leaves out NAN.
void reading_put(struct buf *out, uint32_t field, const char *name, Pb__PowerReading__Unit unit, double value);

// A node's number times `scale`, or NAN. `node` may be NULL.
double reading_of(struct node *node, double scale);
