// timing.proto: a line for each event.
#include "client/analysis/jsonl/source.h"
#include "proto/message.h"
#include "proto/pb.h"
#include "proto/timing.pb-c.h"

#define KIND(name) PB__TIMING_BATCH__KIND__##name
#define TYPE(name) PB__TIMING_BATCH__TYPE__##name

enum encoding {
    TEXT,
    SIGNED,
    REAL,
    FRAME,
    READING,
};

struct form {
    const char *kind;
    struct operand {
        const char *key;
        enum encoding encoding;
    } operands[5];
};

static const struct form of_kind[] = {
    [KIND(CALL)] = { "call", { { "frame", FRAME } } },
    [KIND(BEGIN)] = { "begin", { { "name" }, { "category" } } },
    [KIND(END)] = { "end" },
};

static const struct form of_type[] = {
    [TYPE(INSTANT)] = { "instant", { { "name" }, { "category" } } },
    [TYPE(ASYNC_BEGIN)] = { "async_begin", { { "name" }, { "category" }, { "cookie", SIGNED } } },
    [TYPE(ASYNC_END)] = { "async_end", { { "name" }, { "category" }, { "cookie", SIGNED } } },
    [TYPE(COUNTER)] = { "counter", { { "name" }, { "value", SIGNED } } },
    [TYPE(REAL_COUNTER)] = { "counter", { { "name" }, { "real", REAL } } },
    [TYPE(FRAME)] = { "frame", { { "name" } } },
    [TYPE(ARGUMENT)] = { "argument", { { "name" }, { "value", SIGNED } } },
    [TYPE(REAL_ARGUMENT)] = { "argument", { { "name" }, { "real", REAL } } },
    [TYPE(TEXT_ARGUMENT)] = { "argument", { { "name" }, { "text" } } },
    [TYPE(WRITE)] = { "write", { { "name" }, { "frame", FRAME }, { "value", SIGNED }, { "reading", READING } } },
};

static bool write_text(struct jsonl_source *source, const char *key, uint64_t operand, struct pb_reader *events)
{
    struct buf *out = &source->stream->line;
    uint64_t number = operand >> 1;
    if (!(operand & 1)) {
        const char *string = number ? jsonl_find_string(source, TERM_STRING, number) : "";
        json_c_string(out, key, string);
        return string;
    }
    if (number > (size_t)(events->end - events->next))
        return false;
    json_text(out, key, (struct bytes){ events->next, (size_t)number });
    events->next += number;
    return true;
}

static bool write_operand(struct jsonl_source *source, const struct operand *operand, struct pb_reader *events)
{
    struct buf *out = &source->stream->line;
    struct pb_field field = { .type = PB_FIXED64 };
    if (!pb_next_varint(events, &field.value))
        return false;
    if (operand->encoding == TEXT)
        return write_text(source, operand->key, field.value, events);
    if (operand->encoding == FRAME && field.value)
        return jsonl_write_term(source, operand->key, TERM_FRAME, field.value);
    if (operand->encoding == FRAME)
        json_c_string(out, operand->key, NULL);
    else if (operand->encoding == SIGNED)
        json_int64(out, operand->key, pb_unzigzag(field.value));
    else if (operand->encoding == REAL)
        json_double(out, operand->key, pb_field_double(&field));
    else
        json_enum(out, operand->key, &pb__timing_batch__reading__descriptor, (int)field.value);
    return true;
}

static bool write_batch(struct jsonl_source *source, const Pb__TimingBatch *batch)
{
    struct pb_reader events = pb_read(bytes_of_binary(batch->events));
    uint64_t time = batch->start_time, number = batch->event_number;
    for (uint64_t head, type = 0; pb_next_varint(&events, &head); number++) {
        bool has_type = (head & 3) == KIND(OTHER);
        if (has_type && (!pb_next_varint(&events, &type) || type == TYPE(STOP)))
            break;
        if (type >= COUNT_OF(of_type))
            return false;
        const struct form *form = has_type ? &of_type[type] : &of_kind[head & 3];
        time += head >> 2;
        json_uint64(jsonl_begin_record(source, time, form->kind), "number", number);
        if (!jsonl_write_term(source, NULL, TERM_THREAD, batch->thread))
            return false;
        for (const struct operand *operand = form->operands; operand->key; operand++)
            if (!write_operand(source, operand, &events))
                return false;
        jsonl_end_record(source);
    }
    return !events.damaged;
}

bool jsonl_translate_timing(struct jsonl_source *source, const struct record *record, ProtobufCMessage *payload)
{
    const Pb__TimingRecord *timing = (const Pb__TimingRecord *)payload;
    bool fine = jsonl_define_stacks(source, timing->definitions);
    for (size_t i = 0; fine && i < timing->n_batches; i++)
        fine = write_batch(source, timing->batches[i]);
    return fine;
}
