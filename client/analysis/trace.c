#include "client/analysis/trace.h"

#include "client/analysis/module.h"
#include "client/analysis/records.h"

static int64_t dictionary_text(const struct table *table, row_id row)
{
    return nonzero_cell(row);
}

DEFINE_TABLE(range_spec, "trace_range", { "start_ts" }, { "end_ts" });
DEFINE_TABLE(dictionary_spec, "data_dict", { "id", COLUMN_ROW }, { "data", COLUMN_TEXT, dictionary_text });

static size_t module_count(void)
{
    size_t count = 0;
    while (modules[count])
        count++;
    return count;
}

struct sonde_error *trace_create(struct trace **ret)
{
    AUTO(trace) trace = calloc(1, sizeof *trace);
    if (!trace || !(trace->states = calloc(module_count() + 1, sizeof *trace->states)))
        return sonde_error_no_memory();
    trace->start = trace->end = trace->published = NO_VALUE;
    trace_add_table(trace, &trace->range, &range_spec);
    trace_add_table(trace, &trace->dictionary, &dictionary_spec);
    TABLE_ADD(&trace->range, NO_VALUE);
    for (size_t i = 0; modules[i]; i++) {
        if (!(trace->states[i] = calloc(1, MAX(modules[i]->state_size, 1))))
            return sonde_error_no_memory();
    }
    for (size_t i = 0; modules[i]; i++)
        if (modules[i]->init)
            modules[i]->init(trace->states[i], trace);
    if (trace->failed)
        return sonde_error_no_memory();
    *ret = TAKE(trace);
    return NULL;
}

void trace_destroy(struct trace *trace)
{
    if (!trace)
        return;
    for (struct table *table = trace->tables; table; table = table->next)
        table_deinit(table);
    for (size_t i = 0; trace->states && trace->states[i]; i++) {
        if (modules[i]->deinit)
            modules[i]->deinit(trace->states[i]);
        free(trace->states[i]);
    }
    free(trace->states);
    sorter_deinit(&trace->sorter);
    strings_deinit(&trace->strings);
    free(trace);
}

void trace_add_table(struct trace *trace, struct table *table, const struct table_spec *spec)
{
    struct table **place = &trace->tables;
    while (*place && strcmp((*place)->spec->name, spec->name) < 0)
        place = &(*place)->next;
    *table = (struct table){ .spec = spec, .trace = trace, .next = *place };
    *place = table;
}

struct table *trace_table(const struct trace *trace, const char *name)
{
    struct table *table = trace->tables;
    while (table && strcmp(table->spec->name, name) != 0)
        table = table->next;
    return table;
}

void *trace_module(const struct trace *trace, const struct module *module)
{
    for (size_t i = 0; modules[i]; i++)
        if (modules[i] == module)
            return trace->states[i];
    return NULL;
}

bool payload_unpack(struct trace *trace, struct bytes payload, const ProtobufCMessageDescriptor *descriptor, void *ret)
{
    AUTO(sonde_error) err = message_unpack(descriptor, payload, ret);
    trace->failed |= err && err->code == SONDE_RESOURCE_EXHAUSTED;
    return !err;
}

string_id trace_intern_format(struct trace *trace, const char *format, ...)
{
    SCOPED(buf) text = { 0 };
    va_list args;
    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    trace->failed |= text.failed;
    return trace_intern(trace, buf_bytes(&text));
}

void trace_set_clocks(struct trace *trace, const struct clock_snapshot *clocks)
{
    if (!trace->clocks.boottime)
        trace->clocks = *clocks;
}

static uint64_t snapshot_of(const struct clock_snapshot *clocks, clockid_t clock)
{
    switch (clock) {
    case CLOCK_REALTIME:
    case CLOCK_REALTIME_ALARM:
    case CLOCK_REALTIME_COARSE: // A coarse clock is the fine one read late, so the fine offset is the better one.
    case CLOCK_TAI:             // No snapshot has it; it equals REALTIME unless a time daemon has set the leap seconds.
        return clocks->realtime;
    case CLOCK_MONOTONIC:
    case CLOCK_MONOTONIC_COARSE:
        return clocks->monotonic;
    case CLOCK_MONOTONIC_RAW:
        return clocks->monotonic_raw;
    default:
        return 0;
    }
}

int64_t trace_time(const struct trace *trace, clockid_t clock, uint64_t ns)
{
    uint64_t then = trace->clocks.boottime ? snapshot_of(&trace->clocks, clock) : 0;
    int64_t ts = (int64_t)(then ? ns - then + trace->clocks.boottime : ns);
    return MAX(MIN(ts, TIME_LIMIT), -TIME_LIMIT);
}

void trace_cover(struct trace *trace, int64_t ts)
{
    trace->start = trace->start == NO_VALUE ? ts : MIN(trace->start, ts);
    trace->end = MAX(trace->end, ts);
}

// Brings up to date what follows from the other tables.
static struct sonde_error *settle(struct trace *trace)
{
    if (trace->sorter.handled) {
        trace_cover(trace, trace->sorter.first_ts);
        trace_cover(trace, trace->sorter.last_ts);
    }
    table_set(&trace->range, 0, 0, trace->start);
    table_set(&trace->range, 0, 1, trace->end);
    while (trace->dictionary.count < trace->strings.all.count && !trace->dictionary.failed)
        table_add(&trace->dictionary, NULL, 0);
    trace->revision++;
    trace->failed |= trace->strings.failed || trace->sorter.failed;
    for (const struct table *table = trace->tables; table; table = table->next)
        trace->failed |= table->failed;
    return trace->failed ? sonde_error_no_memory() : NULL;
}

struct sonde_error *trace_publish(struct trace *trace)
{
    int64_t watermark = health_lowest_watermark(trace);
    sorter_drain(&trace->sorter, watermark);
    TRY(settle(trace));
    trace->published = MAX(trace->published, watermark == INT64_MAX ? trace->end : watermark);
    return NULL;
}

struct sonde_error *trace_finish(struct trace *trace)
{
    records_release(trace);
    for (size_t i = 0; modules[i]; i++)
        if (modules[i]->flush)
            modules[i]->flush(trace->states[i]);
    sorter_drain(&trace->sorter, INT64_MAX);
    TRY(settle(trace));
    // Backwards, so that the trackers hear last what the sources still have to say.
    for (size_t i = module_count(); i--;)
        if (modules[i]->finish)
            modules[i]->finish(trace->states[i]);
    trace->published = INT64_MAX;
    return settle(trace);
}

void trace_drop_before(struct trace *trace, int64_t ts)
{
    for (struct table *table = trace->tables; table; table = table->next)
        table_drop_before(table, ts);
    trace->revision++;
}
