// ProfilerPluginData, the one record type, encoded and decoded without copying its payload.
#pragma once

#include "common/buf.h"

// The records that are Sonde's own bookkeeping. sonde.proto describes their payloads.
#define RECORD_SESSION "sonde-session"
#define RECORD_STATUS "sonde-status"
#define RECORD_JOURNAL "sonde-journal"
#define RECORD_OUTPUT "sonde-output"
#define RECORD_SNAPSHOT "sonde-snapshot"
#define RECORD_CLOCK "sonde-clock"
#define RECORD_RESERVED_PREFIX "sonde-"
#define RECORD_CONFIG_SUFFIX "_config"

// A note of probe-plugin that rules act on. It follows the function's name.
#define NOTE_CALL_ENDS_EARLY " may end by jumping to a library or through a pointer; its time then ends at that jump"

enum {
    TRACE_FORMAT_VERSION = 1
};

// The largest payload that we write. A response that holds it stays under gRPC's default limit of 4 MiB.
#define RECORD_MAX_PAYLOAD (3 * MIB)

// The fields are those of service.proto.
struct record {
    struct bytes name;
    struct bytes payload;
    uint32_t clock_id;
    uint64_t stamp; // Nanoseconds on that clock; 0 for a record without a time, such as a config.
    uint32_t sample_interval;
    uint64_t sequence;
    uint64_t definition;
    uint32_t event_count;
    uint64_t event_total;
    uint32_t generation;
    uint64_t boottime;
    uint64_t watermark;
};

void record_encode(const struct record *record, struct buf *out);

// The same without the payload's bytes, which the caller puts right behind it.
void record_encode_head(const struct record *record, struct buf *out);

// False if `encoded` is damaged. The record points into `encoded`.
bool record_decode(struct bytes encoded, struct record *record);
