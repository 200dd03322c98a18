// perf.proto: a line for each sample.
#include "client/analysis/jsonl/source.h"
#include "proto/perf.pb-c.h"

static bool write_samples(struct jsonl_source *source, const Pb__PerfSamples *samples)
{
    size_t count = samples->n_time_deltas;
    if (samples->n_threads != count || samples->n_stacks != count || samples->n_cpus != count ||
        samples->n_weight_deltas != count || (samples->n_events && samples->n_events != count))
        return false;
    uint64_t time = 0, weight = 0;
    for (size_t i = 0; i < count; i++) {
        time += samples->time_deltas[i];
        weight += (uint64_t)samples->weight_deltas[i];
        struct buf *out = jsonl_begin_record(source, time, "sample");
        json_c_string(out, "event", jsonl_find_string(source, TERM_EVENT, samples->n_events ? samples->events[i] : 0));
        json_uint64(out, "weight", weight);
        json_number(out, "cpu", samples->cpus[i]);
        if (!jsonl_write_term(source, NULL, TERM_THREAD, samples->threads[i]) ||
            !jsonl_write_stack(source, samples->stacks[i]))
            return false;
        jsonl_end_record(source);
    }
    return true;
}

bool jsonl_translate_perf(struct jsonl_source *source, const struct record *record, ProtobufCMessage *payload)
{
    const Pb__PerfRecord *perf = (const Pb__PerfRecord *)payload;
    for (size_t i = 0; i < perf->n_events; i++) {
        if (!jsonl_define_string(source, TERM_EVENT, perf->events[i]->id, perf->events[i]->name))
            return false;
        jsonl_write_message(source, record->boottime, "event", &perf->events[i]->base);
    }
    for (size_t i = 0; i < perf->n_gaps; i++)
        jsonl_write_message(source, perf->gaps[i]->begin, "gap", &perf->gaps[i]->base);
    return jsonl_define_stacks(source, perf->definitions) && (!perf->samples || write_samples(source, perf->samples));
}
