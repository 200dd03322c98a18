// perf-plugin and hiperf-plugin: samples whose stacks were unwound on the device.
#include <inttypes.h>

#include "client/analysis/module.h"
#include "client/analysis/sources/stack_ids.h"
#include "client/analysis/track/samples.h"
#include "common/units.h"
#include "proto/perf.pb-c.h"

enum {
    PLUGIN_COUNT = 2,
    MAX_EVENTS = 1024,
};

// Each plugin has ids of its own.
struct stream {
    struct trace *trace;
    struct samples *samples;
    struct sorter_sink sink;
    struct stack_ids ids;
    struct map events;
    uint64_t throttled, overrun;
};

struct perf {
    struct stream streams[PLUGIN_COUNT];
};

// Its `itid` is still the number of a defined thread.
static void add_sample(void *context, int64_t ts, struct bytes event)
{
    struct stream *stream = context;
    struct sample sample;
    memcpy(&sample, event.data, sizeof sample);
    sample.itid = stack_ids_itid(&stream->ids, stream->trace, sample.itid);
    samples_add(stream->samples, &sample);
}

static bool define_event(struct stream *stream, const Pb__PerfEvent *event)
{
    struct trace *trace = stream->trace;
    if (event->id >= MAX_EVENTS || !*event->name)
        return false;
    struct sample_event added = { trace_intern_string(trace, event->name), event->nanoseconds, event->off_cpu };
    trace->failed |= !map_put(&stream->events, event->id, samples_event(trace, &added));
    return true;
}

static bool push_samples(struct stream *stream, const Pb__PerfSamples *columns)
{
    struct trace *trace = stream->trace;
    size_t count = columns->n_time_deltas;
    if (columns->n_threads != count || columns->n_stacks != count || columns->n_cpus != count ||
        columns->n_weight_deltas != count || (columns->n_events && columns->n_events != count))
        return false;
    uint64_t time = 0, weight = 0;
    for (size_t i = 0; i < count; i++) {
        time += columns->time_deltas[i];
        weight += (uint64_t)columns->weight_deltas[i];
        const uint64_t *event = map_find(&stream->events, columns->n_events ? columns->events[i] : 0);
        struct defined_stack stack;
        uint32_t thread;
        if (!event || weight > TIME_LIMIT || !stack_ids_stack(&stream->ids, trace, columns->stacks[i], &stack) ||
            !stack_ids_thread_number(&stream->ids, columns->threads[i], &thread))
            return false;
        struct sample sample = {
            .ts = trace_time(trace, CLOCK_BOOTTIME, time),
            .raw_time = time,
            .weight = (int64_t)weight,
            .cpu = columns->cpus[i],
            .event = (row_id)*event,
            .itid = thread,
            .stack = stack.stack,
            .end = stack.end,
        };
        sorter_push(&trace->sorter, &stream->sink, sample.ts, &sample, sizeof sample);
    }
    return true;
}

// The source's running total has counted these samples already. Here is the reason for them.
static void note_gap(struct stream *stream, struct source *source, const Pb__PerfGap *gap)
{
    struct trace *trace = stream->trace;
    if (gap->reason == PB__PERF_GAP__REASON__OFFLINE)
        health_loss(trace, source, trace_time(trace, CLOCK_BOOTTIME, gap->begin),
                    trace_time(trace, CLOCK_BOOTTIME, gap->end), gap->cpu, NO_VALUE, "the CPU was offline");
    else if (gap->reason == PB__PERF_GAP__REASON__THROTTLED)
        stream->throttled += gap->lost;
    else
        stream->overrun += gap->lost;
}

static bool perf_decode(void *state, struct delivery *delivery)
{
    struct stream *stream =
        &((struct perf *)state)->streams[bytes_equal_string(delivery->record.name, "hiperf-plugin")];
    AUTO_PB(Pb__PerfRecord) record = NULL;
    if (!payload_unpack(stream->trace, delivery->record.payload, &pb__perf_record__descriptor, &record))
        return false;
    for (size_t i = 0; i < record->n_events; i++)
        if (!define_event(stream, record->events[i]))
            return false;
    if (record->definitions && !stack_ids_define(&stream->ids, stream->trace, record->definitions))
        return false;
    if (record->samples && !push_samples(stream, record->samples))
        return false;
    for (size_t i = 0; i < record->n_gaps; i++)
        note_gap(stream, delivery->source, record->gaps[i]);
    delivery->events = record->samples ? record->samples->n_time_deltas : 0;
    return true;
}

static void perf_init(void *state, struct trace *trace)
{
    for (size_t i = 0; i < PLUGIN_COUNT; i++) {
        struct stream *stream = &((struct perf *)state)->streams[i];
        *stream = (struct stream){ trace, samples_of(trace), { add_sample, stream } };
    }
}

static void perf_finish(void *state)
{
    for (size_t i = 0; i < PLUGIN_COUNT; i++) {
        const struct stream *stream = &((struct perf *)state)->streams[i];
        if (stream->overrun)
            health_note(stream->trace, "loss", "%s samples found the kernel's ring full; lower --cpu-hz",
                        units_count(stream->overrun).text);
        if (stream->throttled)
            health_note(stream->trace, "loss", "the kernel throttled about %s samples; lower --cpu-hz",
                        units_count(stream->throttled).text);
    }
}

static void perf_deinit(void *state)
{
    for (size_t i = 0; i < PLUGIN_COUNT; i++) {
        struct stream *stream = &((struct perf *)state)->streams[i];
        stack_ids_deinit(&stream->ids);
        map_deinit(&stream->events);
    }
}

const struct module perf_module = {
    .state_size = sizeof(struct perf),
    .init = perf_init,
    .deinit = perf_deinit,
    .plugins = { "perf-plugin", "hiperf-plugin" },
    .decode = perf_decode,
    .finish = perf_finish,
};
