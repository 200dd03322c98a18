#include "client/analysis/records.h"

#include "client/analysis/module.h"

// Old files have no clocks in their header, and ftrace may bring some later. Records wait for them up to this size.
#define MAX_WAITING (32 * MIB)

// A record that is kept for later. Its payload follows.
struct kept {
    struct delivery delivery;
    struct place place;
    size_t module;
    bool is_config;
};

struct records {
    struct trace *trace;
    struct sorter_sink samples;
    struct buf waiting; // Of struct kept.
    bool released;
};

extern const struct module records_module;

static bool find_module(struct bytes name, size_t *ret)
{
    for (size_t i = 0; modules[i]; i++) {
        for (size_t j = 0; j < COUNT_OF(modules[i]->plugins) && modules[i]->plugins[j]; j++) {
            if (bytes_equal_string(name, modules[i]->plugins[j])) {
                *ret = i;
                return true;
            }
        }
    }
    return false;
}

static void decode(struct trace *trace, struct kept *kept)
{
    const struct module *module = modules[kept->module];
    void *state = trace->states[kept->module];
    struct delivery *delivery = &kept->delivery;
    bool intact = kept->is_config ? !module->configure || module->configure(state, delivery->record.payload)
                                  : module->decode(state, delivery);
    if (!intact)
        health_damage_at(trace, kept->place, "a %s record does not decode",
                         strings_get(&trace->strings, delivery->source->name));
    else if (!kept->is_config && !delivery->source->counted)
        delivery->source->events += delivery->events;
    delivery->source->damaged += !intact;
}

static void decode_sample(void *context, int64_t ts, struct bytes event)
{
    struct kept kept;
    memcpy(&kept, event.data, sizeof kept);
    kept.delivery.record.payload.data = event.data + sizeof kept;
    decode(context, &kept);
}

static int64_t time_of(const struct trace *trace, const struct record *record)
{
    if (record->boottime)
        return trace_time(trace, CLOCK_BOOTTIME, record->boottime);
    return record->stamp ? trace_time(trace, (clockid_t)record->clock_id, record->stamp) : NO_VALUE;
}

static void deliver(struct records *records, struct kept *kept)
{
    struct trace *trace = records->trace;
    struct delivery *delivery = &kept->delivery;
    delivery->ts = time_of(trace, &delivery->record);
    if (modules[kept->module]->polled && !kept->is_config) {
        if (delivery->ts == NO_VALUE)
            health_damage_at(trace, kept->place, "a sample has no time");
        else
            sorter_push_parts(&trace->sorter, &records->samples, delivery->ts,
                              (struct bytes){ (const uint8_t *)kept, sizeof *kept }, delivery->record.payload);
        return;
    }
    uint64_t damaged = delivery->source->damaged;
    size_t mark = sorter_mark(&trace->sorter);
    decode(trace, kept);
    if (delivery->source->damaged != damaged)
        sorter_undo(&trace->sorter, mark);
}

void records_release(struct trace *trace)
{
    struct records *records = trace_module(trace, &records_module);
    records->released = true;
    trace->failed |= records->waiting.failed;
    for (size_t at = 0; at < records->waiting.size && !trace->failed;) {
        struct kept kept;
        memcpy(&kept, records->waiting.data + at, sizeof kept);
        kept.delivery.record.payload.data = records->waiting.data + at + sizeof kept;
        at += sizeof kept + kept.delivery.record.payload.size;
        deliver(records, &kept);
    }
    buf_deinit(&records->waiting);
}

static void deliver_or_keep(struct records *records, struct kept *kept)
{
    struct trace *trace = records->trace;
    struct bytes payload = kept->delivery.record.payload;
    if (!records->released) {
        if (modules[kept->module]->find_clocks && !kept->is_config)
            modules[kept->module]->find_clocks(trace->states[kept->module], payload);
        bool ours = kept->delivery.record.boottime || bytes_equal_string(kept->delivery.record.name, RECORD_SESSION);
        if (!trace->clocks.boottime && !ours && records->waiting.size < MAX_WAITING) {
            buf_append(&records->waiting, kept, sizeof *kept);
            buf_append(&records->waiting, payload.data, payload.size);
            return;
        }
        records_release(trace);
    }
    deliver(records, kept);
}

static bool strip_config_suffix(struct bytes *name)
{
    size_t size = strlen(RECORD_CONFIG_SUFFIX);
    if (name->size <= size || memcmp(name->data + name->size - size, RECORD_CONFIG_SUFFIX, size) != 0)
        return false;
    name->size -= size;
    return true;
}

static void account(struct trace *trace, struct source *source, const struct record *record, bool polled)
{
    int64_t ts = time_of(trace, record);
    source->records++;
    source->bytes += record->payload.size;
    source->counted |= record->sequence || record->definition;
    if (record->sequence) {
        health_reach_total(trace, source, record->event_total - MIN(record->event_count, record->event_total), ts);
        source->events += record->event_count;
        source->total = record->event_total;
        source->heard = ts == NO_VALUE ? source->heard : ts;
        // Notes from the preparation of sources are older than the recording.
        bool is_early = ts < (int64_t)trace->clocks.boottime && bytes_equal_string(record->name, RECORD_JOURNAL);
        if (ts != NO_VALUE && !is_early)
            trace_cover(trace, ts);
    }
    if (record->watermark)
        source->watermark = MAX(source->watermark, trace_time(trace, CLOCK_BOOTTIME, record->watermark));
    else if (polled && record->sequence)
        source->watermark = MAX(source->watermark, ts);
}

void records_add(struct trace *trace, const struct record *record)
{
    struct kept kept = { .delivery = { .record = *record, .events = 1 }, .place = trace->health->place };
    struct bytes name = record->name;
    kept.is_config = strip_config_suffix(&name);
    bool known = find_module(name, &kept.module);
    struct source *source = kept.delivery.source = health_source(trace, name);
    if (!source)
        return;
    source->decoded = known;
    kept.delivery.record.name = strings_bytes(&trace->strings, source->name); // It outlives the caller's bytes.
    trace->revision++;
    if (!kept.is_config)
        account(trace, source, record, known && modules[kept.module]->polled);
    if (known)
        deliver_or_keep(trace_module(trace, &records_module), &kept);
    else if (!kept.is_config)
        health_count(trace, health_tally(trace, source->name, source->name, TALLY_NOT_SUPPORTED), 1);
}

void trace_add_record(struct trace *trace, struct bytes encoded)
{
    struct record record;
    if (record_decode(encoded, &record) && record.name.size)
        records_add(trace, &record);
    else
        health_damage(trace, "a record does not decode");
}

bool records_are_decoded(struct bytes name)
{
    size_t module;
    return find_module(name, &module);
}

static void records_init(void *state, struct trace *trace)
{
    *(struct records *)state = (struct records){ .trace = trace, .samples = { decode_sample, trace } };
}

static void records_deinit(void *state)
{
    buf_deinit(&((struct records *)state)->waiting);
}

const struct module records_module = { sizeof(struct records), records_init, records_deinit };
