// Where each class of the kernel keeps its sensors: sensors_find().
#include <math.h>

#include "common/text.h"
#include "plugins/power/sensors.h"

#define UNIT(name) PB__POWER_READING__UNIT__##name

static bool is(struct sysfs_name name, const char *text)
{
    return strcmp(name.text, text) == 0;
}

static bool is_taken(const struct sensors *sensors, struct sysfs_name name, bool by_meter)
{
    for (size_t i = 0; i < (by_meter ? sensors->rails.count : sensors->gauges.count); i++) {
        if (is(name, (by_meter ? sensors->rails.items[i].meter.name : sensors->gauges.items[i].name).text))
            return true;
    }
    return false;
}

// Boards have several chips or zones of one kind.
static struct sysfs_name unique(const struct sensors *sensors, struct sysfs_name name, bool by_meter)
{
    struct sysfs_name numbered = name;
    for (unsigned number = 2; is_taken(sensors, numbered, by_meter); number++)
        numbered = sysfs_name("%.80s#%u", name.text, number);
    return numbered;
}

// NULL without a node. The address holds until the next is added.
static struct gauge *add_gauge(struct sensors *sensors, struct sysfs_name name, struct node *node, struct gauge gauge)
{
    if (!node)
        return NULL;
    gauge.name = unique(sensors, name, false);
    gauge.node = node;
    gauge.value = gauge.previous = gauge.trips[TRIP_ACTIVE] = gauge.trips[TRIP_PASSIVE] = gauge.trips[TRIP_HOT] = NAN;
    if (vec_push(&sensors->gauges, gauge))
        return &sensors->gauges.items[sensors->gauges.count - 1];
    sensors->set.failed = true;
    return NULL;
}

static void add_state(struct sensors *sensors, struct sysfs_name name, const char *folder, const char *file,
                      enum gauge_role role)
{
    add_gauge(sensors, name, node_set_add(&sensors->set, folder, file),
              (struct gauge){ .role = role, .unit = UNIT(STATE), .scale = 1 });
}

static void add_rail(struct sensors *sensors, struct sysfs_name name, struct rail rail)
{
    rail.meter.name = unique(sensors, name, true);
    if (rail.microjoules || rail.microwatts || (rail.millivolts && rail.milliamperes))
        sensors->set.failed |= !vec_push(&sensors->rails, rail);
}

static struct sysfs_name label_or(const char *folder, const char *file, const char *fallback)
{
    struct sysfs_name label = sysfs_label(folder, file);
    return label.text[0] ? label : sysfs_name("%s", fallback);
}

static void add_supply(struct sensors *sensors, const char *folder, const char *name)
{
    // A mouse's or a pen's.
    if (is(sysfs_label(folder, "scope"), "Device"))
        return;
    struct sysfs_name type = sysfs_label(folder, "type");
    if (!is(type, "Battery") && !is(type, "UPS") && !sysfs_has(folder, "capacity")) {
        add_state(sensors, sysfs_name("supply/%s/online", name), folder, "online", GAUGE_PLAIN);
        return;
    }
    struct battery battery = { .meter.name = sysfs_name("battery/%s", name) };
    battery_init(&battery, &sensors->set, folder);
    sensors->set.failed |= !vec_push(&sensors->batteries, battery);
}

static void add_zone(struct sensors *sensors, const char *folder, const char *name)
{
    struct sysfs_name kind = label_or(folder, "type", name);
    if (is(kind, "INT3400 Thermal")) // It has no sensor, and always says 20 degrees.
        return;
    struct gauge *zone =
        add_gauge(sensors, sysfs_name("thermal/%s", kind.text), node_set_add(&sensors->set, folder, "temp"),
                  (struct gauge){ .role = GAUGE_ZONE, .unit = UNIT(CELSIUS), .scale = 1e-3 });
    for (SCOPED(sysfs_list) trips = sysfs_list(folder, "trip_point_*_temp"); zone && sysfs_next(&trips);) {
        int stem = (int)(strlen(trips.name) - strlen("temp"));
        struct sysfs_name type = sysfs_label(folder, sysfs_name("%.*stype", stem, trips.name).text);
        enum trip trip = text_starts_with(type.text, "active") ? TRIP_ACTIVE
                         : is(type, "passive")                 ? TRIP_PASSIVE
                                                               : TRIP_HOT;
        int64_t millidegrees;
        // One that is not in use reads 0 or less.
        if (type.text[0] && sysfs_constant(folder, trips.name, &millidegrees) && millidegrees > 0)
            zone->trips[trip] = fmin(zone->trips[trip], (double)millidegrees / 1000);
    }
}

static void add_cooling(struct sensors *sensors, const char *folder, const char *name)
{
    static const char *const brakes[] = { "Processor", "cpufreq", "devfreq", "powerclamp", "idle" };
    struct sysfs_name type = label_or(folder, "type", name);
    enum gauge_role role = GAUGE_PLAIN;
    for (size_t i = 0; i < COUNT_OF(brakes); i++)
        role = strstr(type.text, brakes[i]) ? GAUGE_BRAKE : role;
    add_state(sensors, sysfs_name("cooling/%s", type.text), folder, "cur_state", role);
}

// Every CPU of a core or a package shows the same count, so the first speaks for it.
static void add_throttle_counts(struct sensors *sensors, const char *folder, const char *name)
{
    static const struct {
        const char *name, *file, *siblings;
    } counts[] = {
        { "core", "thermal_throttle/core_throttle_count", "topology/thread_siblings_list" },
        { "package", "thermal_throttle/package_throttle_count", "topology/core_siblings_list" },
    };
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        int64_t first;
        if (!sysfs_constant(folder, counts[i].siblings, &first) || is(sysfs_name("cpu%lld", (long long)first), name))
            add_state(sensors, sysfs_name("throttle/%s/%s", name, counts[i].name), folder, counts[i].file,
                      GAUGE_THROTTLES);
    }
}

static void add_backlight(struct sensors *sensors, const char *folder, const char *name)
{
    add_state(sensors, sysfs_name("backlight/%s", name), folder, "actual_brightness", GAUGE_BACKLIGHT);
}

// intel-rapl:0 is a package, also on AMD, and intel-rapl:0:1 a part of it. intel-rapl-mmio repeats the packages.
static void add_rapl(struct sensors *sensors, const char *folder, const char *name)
{
    struct sysfs_name label = label_or(folder, "name", name);
    struct rail rail = { .microjoules = node_set_add(&sensors->set, folder, "energy_uj") };
    int64_t range;
    if (sysfs_constant(folder, "max_energy_range_uj", &range) && range > 0)
        rail.range = (double)range / 1e6;
    if (strchr(name, ':') != strrchr(name, ':')) {
        struct sysfs_path parent = sysfs_path("%.*s", (int)(strrchr(folder, ':') - folder), folder);
        label = sysfs_name("%s/%s", label_or(parent.text, "name", "package").text, label.text);
    } else if (text_starts_with(label.text, "package")) {
        rail.meter.fit = FITS_PACKAGE;
    } else if (is(label, "psys")) {
        rail.meter.fit = FITS_CPU_RAIL;
    }
    add_rail(sensors, sysfs_name("rapl/%s", label.text), rail);
}

struct chip {
    const char *folder;
    struct sysfs_name name;
};

static struct node *channel_node(struct sensors *sensors, const struct chip *chip, const char *type, int number,
                                 const char *item)
{
    return node_set_add(&sensors->set, chip->folder, sysfs_name("%s%d_%s", type, number, item).text);
}

static struct sysfs_name channel_name(const struct chip *chip, const char *type, int number)
{
    struct sysfs_name channel = sysfs_name("%s%d", type, number);
    return sysfs_name("hwmon/%s/%s", chip->name.text,
                      label_or(chip->folder, sysfs_name("%s_label", channel.text).text, channel.text).text);
}

static struct node *add_channel_gauge(struct sensors *sensors, const struct chip *chip, const char *type, int number,
                                      Pb__PowerReading__Unit unit)
{
    struct node *node = channel_node(sensors, chip, type, number, "input");
    if (node)
        add_gauge(sensors, channel_name(chip, type, number), node, (struct gauge){ .unit = unit, .scale = 1e-3 });
    return node;
}

static void add_channels(struct sensors *sensors, const struct chip *chip, int number)
{
    add_channel_gauge(sensors, chip, "temp", number, UNIT(CELSIUS));
    struct node *millivolts = add_channel_gauge(sensors, chip, "in", number, UNIT(VOLTS));
    struct node *milliamperes = add_channel_gauge(sensors, chip, "curr", number, UNIT(AMPERES));
    struct rail rail = { 0 };
    const char *type = "power";
    if ((rail.microjoules = channel_node(sensors, chip, "energy", number, "input"))) {
        type = "energy";
    } else if (is(chip->name, "ina3221")) { // Elsewhere a voltage and a current of one number need not belong together.
        rail = (struct rail){ .millivolts = millivolts, .milliamperes = milliamperes };
        type = "in";
    } else if (!(rail.microwatts = channel_node(sensors, chip, "power", number, "input"))) {
        rail.microwatts = channel_node(sensors, chip, "power", number, "average");
    }
    struct sysfs_name name = channel_name(chip, type, number);
    rail.meter.fit = strcasestr(name.text, "cpu") ? FITS_CPU_RAIL : FITS_NOT;
    add_rail(sensors, name, rail);
}

// Supplies and thermal zones appear in hwmon a second time. A drive would have to stay awake to be asked.
static bool is_unwanted(const struct chip *chip, const char *device)
{
    struct sysfs_name class = sysfs_link(device, "subsystem");
    return is(class, "power_supply") || is(class, "thermal") || is(chip->name, "drivetemp") || is(chip->name, "nvme");
}

static void add_chip(struct sensors *sensors, const char *folder, const char *name)
{
    struct sleeper sleeper = { sysfs_path("%s/device", folder), sensors->set.nodes.count };
    // Older drivers, such as that of ACPI's power meter, keep their files with the device.
    const char *home = sysfs_has(folder, "name") || !sysfs_has(folder, "device/name") ? folder : sleeper.device.text;
    struct chip chip = { home, label_or(home, "name", name) };
    if (is_unwanted(&chip, sleeper.device.text))
        return;
    bool has_channel[512] = { 0 };
    // An INA3221's further channels are the drops across its shunts, in microvolts, and sums.
    size_t channels = is(chip.name, "ina3221") ? 4 : COUNT_OF(has_channel);
    for (SCOPED(sysfs_list) files = sysfs_list(home, "*[0-9]_*"); sysfs_next(&files);) {
        unsigned long number = strtoul(files.name + strcspn(files.name, "0123456789"), NULL, 10);
        if (number < channels)
            has_channel[number] = true;
    }
    for (int number = 0; number < (int)COUNT_OF(has_channel); number++) {
        if (has_channel[number])
            add_channels(sensors, &chip, number);
    }
    sleeper.end_node = sensors->set.nodes.count;
    if (sysfs_has(folder, "device/drm"))
        sensors->set.failed |= !vec_push(&sensors->sleepers, sleeper);
}

static const struct {
    const char *folder, *pattern;
    void (*add)(struct sensors *sensors, const char *folder, const char *name);
} classes[] = {
    // RAPL comes first, so that a slow bus does not shift its readings.
    { "class/powercap", "intel-rapl:*", add_rapl },
    { "class/power_supply", "*", add_supply },
    { "class/hwmon", "hwmon*", add_chip },
    { "class/thermal", "thermal_zone*", add_zone },
    { "class/thermal", "cooling_device*", add_cooling },
    { "devices/system/cpu", "cpu[0-9]*", add_throttle_counts },
    { "class/backlight", "*", add_backlight },
};

struct sonde_error *sensors_find(struct sensors *sensors, const struct sonde_host *host)
{
    sensors->set.host = host;
    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        struct sysfs_path folder = sysfs_path("%s/sys/%s", host->root, classes[i].folder);
        for (SCOPED(sysfs_list) list = sysfs_list(folder.text, classes[i].pattern); sysfs_next(&list);)
            classes[i].add(sensors, list.path.text, list.name);
    }
    VEC_EACH(rail, &sensors->rails)
        sensors->set.failed |= !vec_push(&sensors->meters, &rail->meter);
    VEC_EACH(battery, &sensors->batteries)
        sensors->set.failed |= !vec_push(&sensors->meters, &battery->meter);
    if (sensors->set.failed)
        return sonde_error_no_memory();

    bool has_thermometer = false;
    VEC_EACH(gauge, &sensors->gauges)
        has_thermometer |= gauge->unit == UNIT(CELSIUS);
    if (!sensors->meters.count && !has_thermometer)
        return sonde_error_create(SONDE_FAILED_PRECONDITION,
                                  "this device has no battery, thermal zone, hwmon rail or RAPL counter that can be "
                                  "read in %s/sys/class; load their drivers and run sonded as root. Virtual machines "
                                  "seldom have any",
                                  host->root);
    if (!sensors->meters.count)
        host->note(host, "no energy: there is no battery, hwmon rail or RAPL counter that can be read");
    if (!has_thermometer)
        host->note(host, "no temperatures: there is no thermal zone or hwmon thermometer");
    return NULL;
}
