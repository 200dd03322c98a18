#include "proto/record.h"

#include "common/clock.h"
#include "proto/pb.h"

enum {
    FIELD_NAME = 1,
    FIELD_DATA = 3,
    FIELD_CLOCK_ID = 4,
    FIELD_TV_SEC = 5,
    FIELD_TV_NSEC = 6,
    FIELD_VERSION = 7,
    FIELD_SAMPLE_INTERVAL = 8,
    FIELD_SEQUENCE = 1000,
    FIELD_DEFINITION = 1001,
    FIELD_EVENT_COUNT = 1002,
    FIELD_EVENT_TOTAL = 1003,
    FIELD_GENERATION = 1004,
    FIELD_BOOTTIME = 1005,
    FIELD_WATERMARK = 1006,
};

static const char hiprofiler_version[] = "1.02";

void record_encode_head(const struct record *record, struct buf *out)
{
    pb_put_bytes(out, FIELD_NAME, record->name.data, record->name.size);
    if (record->stamp) {
        pb_put_uint(out, FIELD_CLOCK_ID, record->clock_id);
        // SmartPerf ignores the time unless both parts are present, so zeros are written too.
        pb_put_head(out, FIELD_TV_SEC, PB_VARINT, record->stamp / NS_PER_S);
        pb_put_head(out, FIELD_TV_NSEC, PB_VARINT, record->stamp % NS_PER_S);
        pb_put_bytes(out, FIELD_VERSION, hiprofiler_version, strlen(hiprofiler_version));
    }
    pb_put_uint(out, FIELD_SAMPLE_INTERVAL, record->sample_interval);
    pb_put_uint(out, FIELD_SEQUENCE, record->sequence);
    pb_put_uint(out, FIELD_DEFINITION, record->definition);
    pb_put_uint(out, FIELD_EVENT_COUNT, record->event_count);
    pb_put_uint(out, FIELD_EVENT_TOTAL, record->event_total);
    pb_put_uint(out, FIELD_GENERATION, record->generation);
    pb_put_uint(out, FIELD_BOOTTIME, record->boottime);
    pb_put_uint(out, FIELD_WATERMARK, record->watermark);
    pb_put_head(out, FIELD_DATA, PB_BYTES, record->payload.size);
}

void record_encode(const struct record *record, struct buf *out)
{
    record_encode_head(record, out);
    buf_append(out, record->payload.data, record->payload.size);
}

bool record_decode(struct bytes encoded, struct record *record)
{
    *record = (struct record){ 0 };
    uint64_t seconds = 0, nanoseconds = 0;
    struct pb_reader reader = pb_read(encoded);
    for (struct pb_field field; pb_next(&reader, &field);) {
        switch (field.number) {
        case FIELD_NAME:
            record->name = field.bytes;
            break;
        case FIELD_DATA:
            record->payload = field.bytes;
            break;
        case FIELD_CLOCK_ID:
            record->clock_id = (uint32_t)field.value;
            break;
        case FIELD_TV_SEC:
            seconds = field.value;
            break;
        case FIELD_TV_NSEC:
            nanoseconds = field.value;
            break;
        case FIELD_SAMPLE_INTERVAL:
            record->sample_interval = (uint32_t)field.value;
            break;
        case FIELD_SEQUENCE:
            record->sequence = field.value;
            break;
        case FIELD_DEFINITION:
            record->definition = field.value;
            break;
        case FIELD_EVENT_COUNT:
            record->event_count = (uint32_t)field.value;
            break;
        case FIELD_EVENT_TOTAL:
            record->event_total = field.value;
            break;
        case FIELD_GENERATION:
            record->generation = (uint32_t)field.value;
            break;
        case FIELD_BOOTTIME:
            record->boottime = field.value;
            break;
        case FIELD_WATERMARK:
            record->watermark = field.value;
            break;
        default:
            break;
        }
    }
    record->stamp = seconds * NS_PER_S + nanoseconds;
    return !reader.damaged;
}
