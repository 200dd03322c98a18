// The batteries, thermometers and energy meters that /sys shows when a session begins.
#pragma once

#include "plugins/power/battery.h"

enum gauge_role {
    GAUGE_PLAIN,
    GAUGE_ZONE,      // A thermal zone.
    GAUGE_BRAKE,     // A cooling device that slows a processor down.
    GAUGE_THROTTLES, // Counts how often a processor has slowed itself down.
    GAUGE_BACKLIGHT,
};

enum trip {
    TRIP_ACTIVE,
    TRIP_PASSIVE,
    TRIP_HOT,
    TRIPS,
};

struct gauge {
    struct sysfs_name name;
    enum gauge_role role;
    Pb__PowerReading__Unit unit;
    struct node *node;
    double scale;
    double value, previous; // NAN where unknown.
    double trips[TRIPS];    // A zone's lowest of each kind, or NAN.
};

// It has a counter, a power sensor, or a voltage and a current.
struct rail {
    struct meter meter;
    struct node *microjoules, *microwatts, *millivolts, *milliamperes;
    double range; // Joules at which the counter wraps, or 0.
};

// The nodes of a GPU's hwmon chip, which rest while it sleeps.
struct sleeper {
    struct sysfs_path device;
    size_t first_node, end_node;
};

struct sensors {
    struct node_set set;
    VEC(struct battery) batteries;
    VEC(struct gauge) gauges;
    VEC(struct rail) rails;
    VEC(struct sleeper) sleepers;
    VEC(struct meter *) meters; // Of the rails and batteries. After a read: those with an interval first, by power.
};

// Notes what the device lacks. One without any sensor is an error.
struct sonde_error *sensors_find(struct sensors *sensors, const struct sonde_host *host);
void sensors_deinit(struct sensors *sensors);

struct sonde_error *sensors_read(struct sensors *sensors);
