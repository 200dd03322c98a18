#include "plugins/support/devices.h"

#include "common/procfs.h"

bool devices_begin(struct devices *devices)
{
    struct device_vec spare = devices->previous;
    devices->previous = devices->present;
    devices->present = spare;
    devices->present.count = 0;
    map_clear(&devices->previous_index);
    for (size_t i = 0; i < devices->previous.count; i++) {
        if (!map_put(&devices->previous_index, devices->previous.items[i].key, i))
            return false;
    }
    return true;
}

bool devices_update(struct devices *devices, struct bytes name, const uint64_t readings[DEVICE_COUNTERS])
{
    struct device *device = vec_add(&devices->present);
    if (!device)
        return false;
    uint64_t key = hash_bytes(name.data, name.size);
    const uint64_t *index = map_find(&devices->previous_index, key);
    if (index)
        *device = devices->previous.items[*index];
    device->key = key;
    device->is_new = !index;
    proc_copy_text(device->name, sizeof device->name, name);
    for (size_t i = 0; i < DEVICE_COUNTERS; i++)
        counter_update(&device->counters[i], readings[i]);
    return true;
}

void devices_deinit(struct devices *devices)
{
    vec_deinit(&devices->present);
    vec_deinit(&devices->previous);
    map_deinit(&devices->previous_index);
}
