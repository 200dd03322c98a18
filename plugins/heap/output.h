// Batches of NativeHookData on their way to the host.
#pragma once

#include <sonde/plugin.h>

#include "common/error.h"
#include "proto/native_hook.pb-c.h"
#include "proto/pb.h"

struct heap_output {
    const struct sonde_host *host;
    struct buf definitions, events;
    uint32_t event_count;
    uint32_t generation;      // From 1. What was defined in an earlier one must be defined again.
    uint32_t last_id;         // Ids of every kind and process come from this one counter.
    uint64_t realtime_offset; // From BOOTTIME.
    bool is_store_full;
};

// The open NativeHookData and the member inside it.
struct heap_entry {
    size_t data, member;
};

void heap_output_deinit(struct heap_output *output);

// Opens a member of NativeHookData's `event` in `definitions`, or in `events`. Append its fields, then end it.
struct heap_entry heap_begin_definition(struct heap_output *output, Pb__NativeHookData__EventCase member);
void heap_end_definition(struct heap_output *output, struct heap_entry entry);
struct heap_entry heap_begin_event(struct heap_output *output, uint64_t time, Pb__NativeHookData__EventCase member);
void heap_end_event(struct heap_output *output, struct heap_entry entry);

// Sends what has gathered. This and heap_end_event() may start a new generation.
struct sonde_error *heap_output_flush(struct heap_output *output);
