// A module is a part of the importer: some tables and views, and usually the decoder of one plugin's records.
// A new one is a file in sources/ and a row in modules.c. sources/diskio.c is a short example.
#pragma once

#include "client/analysis/trace.h"
#include "client/analysis/track/health.h"
#include "proto/message.h"
#include "proto/record.h"

// A record of events or of definitions, on its way to its decoder.
struct delivery {
    struct record record;
    struct source *source;
    int64_t ts;      // The record's stamp on the timeline.
    uint64_t events; // For the decoder: how many it found, where the record does not say. 1 unless it is changed.
};

// Every function is optional. `state` starts as `state_size` zeroed bytes and does not move.
struct module {
    size_t state_size;
    void (*init)(void *state, struct trace *trace); // Adds the tables. Only the trackers are sure to be ready.
    void (*deinit)(void *state);
    const char *views; // CREATE VIEW statements.

    const char *plugins[4]; // The names of the records that it decodes.

    // Each record is one sample, so decode() gets it in time order and may add rows at once. Otherwise decode() gets
    // records as they arrive, and pushes their events into the trace's sorter.
    bool polled;

    // These give false for a damaged record. That is reported, and what was pushed into the sorter is taken back.
    bool (*configure)(void *state, struct bytes config);
    bool (*decode)(void *state, struct delivery *delivery);

    // Sees records early while they wait for the trace's clocks, and may call trace_set_clocks().
    void (*find_clocks)(void *state, struct bytes payload);

    // Before the sorter's last drain, and after it.
    void (*flush)(void *state);
    void (*finish)(void *state);
};

extern const struct module *const modules[]; // Ends with NULL.

// The state of another module.
void *trace_module(const struct trace *trace, const struct module *module);

// `ret` is as for message_unpack(). False if the payload is damaged.
bool payload_unpack(struct trace *trace, struct bytes payload, const ProtobufCMessageDescriptor *descriptor, void *ret);
