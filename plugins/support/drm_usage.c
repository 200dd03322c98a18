#include "plugins/support/drm_usage.h"

#include "common/clock.h"
#include "common/procfs.h"
#include "common/text.h"

#define ENGINE(field) offsetof(struct drm_usage, engines), offsetof(struct drm_part, field)
#define REGION(field) offsetof(struct drm_usage, regions), offsetof(struct drm_part, field)

// The first prefix that matches wins. The rest of the key names the part.
static const struct key {
    const char *prefix;
    size_t parts, value;
} keys[] = {
    { "drm-engine-capacity-", ENGINE(capacity) },
    { "drm-engine-", ENGINE(busy_ns) },
    { "drm-cycles-", ENGINE(cycles) },
    { "drm-maxfreq-", ENGINE(max_hz) },
    { "drm-total-cycles-", ENGINE(total_cycles) },
    { "drm-total-", REGION(total_bytes) },
    { "drm-resident-", REGION(resident_bytes) },
    { "drm-memory-", REGION(resident_bytes) },
};

static const struct {
    const char *name;
    uint64_t factor;
} units[] = {
    { "", 1 }, { "ns", 1 }, { "KiB", KIB }, { "MiB", MIB }, { "Hz", 1 }, { "KHz", 1000 }, { "MHz", 1000000 },
};

static struct drm_value parse_value(struct bytes text)
{
    struct drm_value value = { 0 };
    struct bytes unit;
    if (!proc_next_number(&text, &value.number))
        return value;
    proc_next_word(&text, &unit);
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (bytes_equal_string(unit, units[i].name))
            value.is_known = !__builtin_mul_overflow(value.number, units[i].factor, &value.number);
    }
    return value;
}

// `count` if there is none.
static size_t index_of(const struct drm_parts *parts, const char *name)
{
    size_t index = 0;
    while (index < parts->count && strcmp(parts->items[index].name, name) != 0)
        index++;
    return index;
}

static void store(struct drm_usage *usage, const struct key *key, struct bytes name, struct drm_value value)
{
    struct drm_parts *parts = (void *)((char *)usage + key->parts);
    struct drm_part named = { 0 };
    proc_copy_text(named.name, sizeof named.name, name);
    size_t index = index_of(parts, named.name);
    if (!value.is_known || index == DRM_MOST_PARTS)
        return;
    if (index == parts->count)
        parts->items[parts->count++] = named;
    memcpy((char *)&parts->items[index] + key->value, &value, sizeof value);
}

bool drm_usage_parse(struct bytes text, struct drm_usage *usage)
{
    *usage = (struct drm_usage){ 0 };
    for (struct bytes key, value; proc_next_pair(&text, &key, &value);) {
        if (bytes_equal_string(key, "drm-driver"))
            proc_copy_text(usage->driver.text, sizeof usage->driver.text, value);
        else if (bytes_equal_string(key, "drm-pdev"))
            proc_copy_text(usage->pci_slot.text, sizeof usage->pci_slot.text, value);
        else if (bytes_equal_string(key, "drm-client-id"))
            usage->client_id = parse_value(value);
        for (size_t i = 0; i < COUNT_OF(keys); i++) {
            size_t size = strlen(keys[i].prefix);
            if (key.size > size && memcmp(key.data, keys[i].prefix, size) == 0) {
                store(usage, &keys[i], (struct bytes){ key.data + size, key.size - size }, parse_value(value));
                break;
            }
        }
    }
    return usage->driver.text[0];
}

static struct drm_value rise(struct drm_value before, struct drm_value *now)
{
    if (!before.is_known || !now->is_known)
        return (struct drm_value){ 0 };
    now->number = MAX(now->number, before.number);
    return (struct drm_value){ true, now->number - before.number };
}

static struct drm_value scaled(uint64_t count, uint64_t per, uint64_t time)
{
    double ns = (double)count / (double)per * (double)time;
    return ns < (double)INT64_MAX ? (struct drm_value){ true, (uint64_t)ns } : (struct drm_value){ 0 };
}

struct drm_value drm_usage_busy(const struct drm_usage *before, struct drm_part *now, uint64_t elapsed)
{
    // amdgpu names an engine only once the client has used it.
    static const struct drm_part unused = { .busy_ns = { true, 0 } };
    size_t index = index_of(&before->engines, now->name);
    const struct drm_part *was = index < before->engines.count                ? &before->engines.items[index]
                                 : strcmp(before->driver.text, "amdgpu") == 0 ? &unused
                                                                              : NULL;
    if (!was)
        return (struct drm_value){ 0 };
    struct drm_value busy = rise(was->busy_ns, &now->busy_ns), cycles = rise(was->cycles, &now->cycles),
                     total = rise(was->total_cycles, &now->total_cycles);
    if (busy.is_known || !cycles.is_known)
        return busy;
    if (total.number)
        return scaled(cycles.number, total.number, elapsed);
    return now->max_hz.number ? scaled(cycles.number, now->max_hz.number, NS_PER_S) : (struct drm_value){ 0 };
}

struct drm_value drm_usage_memory(const struct drm_usage *usage)
{
    struct drm_value sum = { .is_known = usage->regions.count > 0 };
    for (size_t i = 0; i < usage->regions.count; i++) {
        const struct drm_part *region = &usage->regions.items[i];
        sum.number += region->resident_bytes.is_known ? region->resident_bytes.number : region->total_bytes.number;
    }
    return sum;
}
