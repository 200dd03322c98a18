#include "plugins/gpu/devices.h"

#include "plugins/support/drm_clients.h"

struct place {
    const char *file; // NULL ends a table.
    enum gpu_value value;
    uint64_t factor;
};

static const struct place card_places[] = {
    { "device/gpu_busy_percent", GPU_LOAD, 1 }, // amdgpu
    { "device/mem_info_vram_used", GPU_USED, 1 },
    { "device/mem_info_vram_total", GPU_TOTAL, 1 },
    { "gt_act_freq_mhz", GPU_FREQUENCY, 1000000 },                 // i915
    { "device/tile0/gt0/freq0/act_freq", GPU_FREQUENCY, 1000000 }, // xe
    { NULL },
};

static const struct place hwmon_places[] = { { "freq1_input", GPU_FREQUENCY, 1 }, { NULL } };

// Mainline devfreq shows no load; these are vendors' additions.
static const struct place devfreq_places[] = {
    { "cur_freq", GPU_FREQUENCY, 1 },
    { "gpu_scene_aware/utilisation", GPU_LOAD, 1 }, // hiprofiler's
    { "load", GPU_LOAD, 1 },                        // Rockchip: "37@800000000Hz"
    { "gpu_load", GPU_LOAD, 1 },                    // Qualcomm
    { NULL },
};

static void add_nodes(struct gpu_devices *devices, struct gpu_device *device, const char *folder,
                      const struct place *places)
{
    for (const struct place *place = places; place->file; place++) {
        if (!device->nodes[place->value]) {
            device->nodes[place->value] = node_set_add(&devices->set, folder, place->file);
            device->factors[place->value] = place->factor;
        }
    }
}

// `folder` is a class's, with a link to the device. NULL without memory.
static struct gpu_device *device_at(struct gpu_devices *devices, const char *folder, const char *fallback_name)
{
    struct sysfs_name name = sysfs_link(folder, "device");
    if (!name.text[0])
        name = sysfs_name("%s", fallback_name);
    VEC_EACH(device, &devices->all) {
        if (strcmp(device->name.text, name.text) == 0)
            return device;
    }
    struct gpu_device *device = vec_add(&devices->all);
    if (device)
        *device = (struct gpu_device){ name, sysfs_link(folder, "device/driver"), sysfs_path("%s/device", folder) };
    return device;
}

static struct sonde_error *find_cards(struct gpu_devices *devices, const char *folder)
{
    for (SCOPED(sysfs_list) cards = sysfs_list(folder, "card*"); sysfs_next(&cards);) {
        if (strchr(cards.name, '-')) // A connector.
            continue;
        struct gpu_device *device = device_at(devices, cards.path.text, cards.name);
        if (!device)
            return sonde_error_no_memory();
        add_nodes(devices, device, cards.path.text, card_places);
        for (SCOPED(sysfs_list) chips = sysfs_list(sysfs_path("%s/hwmon", device->folder.text).text, "*");
             sysfs_next(&chips);)
            add_nodes(devices, device, chips.path.text, hwmon_places);
    }
    return NULL;
}

// devfreq also scales buses and memory. A GPU's belongs to a card, or is named like one.
static bool is_gpu(const struct sysfs_list *clock)
{
    static const char *const words[] = { "gpu", "mali", "kgsl-3d" };
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strstr(clock->name, words[i]) && !strstr(clock->name, "bw"))
            return true;
    }
    return sysfs_has(clock->path.text, "device/drm");
}

static struct sonde_error *find_clocks(struct gpu_devices *devices, const char *folder)
{
    for (SCOPED(sysfs_list) clocks = sysfs_list(folder, "*"); sysfs_next(&clocks);) {
        if (!is_gpu(&clocks))
            continue;
        struct gpu_device *device = device_at(devices, clocks.path.text, clocks.name);
        if (!device)
            return sonde_error_no_memory();
        add_nodes(devices, device, clocks.path.text, devfreq_places);
    }
    return NULL;
}

static void note_limits(const struct sonde_host *host, const struct gpu_device *device)
{
    bool has_load = device->nodes[GPU_LOAD], has_frequency = device->nodes[GPU_FREQUENCY];
    if (!has_load || !has_frequency)
        host->note(host, "no %s of %s: its driver shows none in /sys",
                   has_load        ? "frequency"
                   : has_frequency ? "load"
                                   : "load or frequency",
                   device->name.text);
    int64_t profiling;
    if (sysfs_constant(device->folder.text, "profiling", &profiling) && !profiling)
        host->note(host, "no engine time on %s until its driver counts it: echo %d > %s/profiling", device->name.text,
                   strcmp(device->driver.text, "panthor") == 0 ? 3 : 1, device->folder.text);
}

struct sonde_error *gpu_devices_find(struct gpu_devices *devices, const struct sonde_host *host)
{
    devices->set.host = host;
    TRY(find_cards(devices, sysfs_path("%s/sys/class/drm", host->root).text));
    TRY(find_clocks(devices, sysfs_path("%s/sys/class/devfreq", host->root).text));
    if (devices->set.failed)
        return sonde_error_no_memory();
    if (!devices->all.count && !drm_is_present(host))
        return sonde_error_create(SONDE_FAILED_PRECONDITION,
                                  "this device has no GPU in %s/sys/class/drm or devfreq; load its driver, or in a "
                                  "container mount the host's /sys",
                                  host->root);
    VEC_EACH(device, &devices->all)
        note_limits(host, device);
    return NULL;
}

void gpu_devices_deinit(struct gpu_devices *devices)
{
    node_set_deinit(&devices->set);
    vec_deinit(&devices->all);
}

static void rest_if_asleep(struct gpu_device *device)
{
    bool is_asleep = sysfs_is_asleep(device->folder.text);
    for (size_t i = 0; i < GPU_VALUES; i++) {
        if (device->nodes[i])
            device->nodes[i]->is_resting = is_asleep;
    }
}

struct sonde_error *gpu_devices_read(struct gpu_devices *devices)
{
    VEC_EACH(device, &devices->all)
        rest_if_asleep(device);
    return nodes_read(&devices->set.nodes);
}

struct sonde_error *gpu_device_read_load(struct gpu_device *device)
{
    rest_if_asleep(device);
    return nodes_read(&(struct node_vec){ .items = &device->nodes[GPU_LOAD], .count = 1 });
}

static bool value_of(struct gpu_device *device, enum gpu_value value, uint64_t *ret)
{
    // Left unknown, the load of a device that mostly sleeps would average that of its few busy moments.
    if (value == GPU_LOAD && device->nodes[value] && device->nodes[value]->is_resting) {
        *ret = 0;
        return true;
    }
    int64_t number;
    return node_number(device->nodes[value], &number) && number >= 0 && (value != GPU_LOAD || number <= 100) &&
           !__builtin_mul_overflow(number, device->factors[value], ret);
}

void gpu_device_describe(struct gpu_device *device, Pb__GpuDevice *message)
{
    pb__gpu_device__init(message);
    message->name = device->name.text;
    message->driver = device->driver.text;
    if (value_of(device, GPU_LOAD, &message->load_percent))
        message->load_case = PB__GPU_DEVICE__LOAD_LOAD_PERCENT;
    if (value_of(device, GPU_FREQUENCY, &message->frequency_hz))
        message->frequency_case = PB__GPU_DEVICE__FREQUENCY_FREQUENCY_HZ;
    if (value_of(device, GPU_USED, &message->used_bytes))
        message->used_case = PB__GPU_DEVICE__USED_USED_BYTES;
    if (value_of(device, GPU_TOTAL, &message->total_bytes))
        message->total_case = PB__GPU_DEVICE__TOTAL_TOTAL_BYTES;
}
