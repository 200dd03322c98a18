#include "tests/fuzz/mutate.h"

#include <ctype.h>
#include <inttypes.h>

#include "common/vec.h"
#include "proto/htrace_reader.h"
#include "proto/pb.h"
#include "proto/plugin_schemas.h"
#include "proto/service.pb-c.h"

struct mutation {
    unsigned seed;
    scrambler *scramble;
    const ProtobufCMessageDescriptor *payload; // What the record's `data` holds, or NULL.
    struct buf *out;
};

VEC_TYPE(pieces, struct bytes)

static size_t below(unsigned *seed, size_t count)
{
    return (size_t)rand_r(seed) % count;
}

static uint64_t edgy_number(unsigned *seed)
{
    static const uint8_t widths[] = { 0, 0, 1, 2, 3, 8, 16, 24, 31, 31, 32, 32, 40, 62, 63, 63 };
    uint64_t number = (UINT64_C(1) << widths[below(seed, COUNT_OF(widths))]) + below(seed, 3) - 1;
    return below(seed, 5) ? number : -number;
}

bool mutate_text(struct bytes input, unsigned seed, scrambler *scramble, struct buf *out)
{
    if (!input.size || below(&seed, 2))
        return false;
    size_t start = below(&seed, input.size), end;
    if (below(&seed, 4)) {
        while (start < input.size && !isdigit(input.data[start]))
            start++;
        for (end = start; end < input.size && isdigit(input.data[end]);)
            end++;
        uint64_t number = edgy_number(&seed);
        buf_append(out, input.data, start);
        // Also as seconds, milliseconds or microseconds.
        for (size_t steps = below(&seed, 2) * below(&seed, 4); steps; steps--)
            number /= 1000;
        buf_printf(out, below(&seed, 2) ? "%" PRIu64 : "%" PRId64, number);
    } else {
        for (end = start; end < input.size && input.data[end++] != '\n';)
            continue;
        for (start = below(&seed, input.size); start && input.data[start - 1] != '\n';)
            start--;
        const uint8_t *newline = memchr(input.data + start, '\n', input.size - start);
        buf_append(out, input.data, end);
        buf_append(out, input.data + start, newline ? (size_t)(newline + 1 - input.data) - start : 0);
    }
    buf_append(out, input.data + end, input.size - end);
    return true;
}

bool mutate_words(struct bytes input, unsigned seed, scrambler *scramble, struct buf *out)
{
    if (input.size < 16 || !below(&seed, 3))
        return false;
    buf_append(out, input.data, input.size);
    size_t size = (size_t)1 << below(&seed, 4);
    uint8_t *word = out->data + below(&seed, input.size / size) * size;
    uint64_t number = htole64(edgy_number(&seed));
    if (below(&seed, 2))
        memcpy(word, &number, size);
    else
        scramble(word, size, size);
    return true;
}

static void mutate_bytes(struct mutation *mutation, struct bytes bytes)
{
    struct buf *out = mutation->out;
    if (mutate_text(bytes, (unsigned)rand_r(&mutation->seed), NULL, out))
        return;
    size_t start = out->size, at = below(&mutation->seed, bytes.size + 1);
    // Packed arrays and compact batches are runs of varints.
    if (below(&mutation->seed, 2)) {
        buf_append(out, bytes.data, at);
        pb_append_varint(out, edgy_number(&mutation->seed));
        fuzz_take(&bytes, at + 1);
        buf_append(out, bytes.data, bytes.size);
        return;
    }
    buf_append(out, bytes.data, bytes.size);
    REQUIRE(buf_reserve(out, 32));
    out->size = start + mutation->scramble(out->data + start, bytes.size, bytes.size + 32);
}

static struct pb_field new_field(const ProtobufCFieldDescriptor *known)
{
    struct pb_field field = { known->id, PB_VARINT };
    if (known->type == PROTOBUF_C_TYPE_DOUBLE || known->type == PROTOBUF_C_TYPE_FIXED64)
        field.type = PB_FIXED64;
    else if (known->type == PROTOBUF_C_TYPE_FLOAT || known->type == PROTOBUF_C_TYPE_FIXED32)
        field.type = PB_FIXED32;
    else if (known->type >= PROTOBUF_C_TYPE_STRING)
        field.type = PB_BYTES;
    return field;
}

static void mutate_message(struct mutation *mutation, const ProtobufCMessageDescriptor *schema, struct bytes message);

static void mutate_field(struct mutation *mutation, const ProtobufCMessageDescriptor *schema, struct pb_field field)
{
    struct buf *out = mutation->out;
    if (field.type != PB_BYTES) {
        uint64_t value = below(&mutation->seed, 4) ? edgy_number(&mutation->seed) : field.value ^ 1;
        pb_append_varint(out, field.number << 3 | field.type);
        if (field.type == PB_VARINT)
            pb_append_varint(out, value);
        else
            buf_append(out, &(uint64_t){ htole64(value) }, field.type == PB_FIXED64 ? 8 : 4);
        return;
    }
    const ProtobufCFieldDescriptor *known = protobuf_c_message_descriptor_get_field(schema, field.number);
    const ProtobufCMessageDescriptor *inner =
        known && known->type == PROTOBUF_C_TYPE_MESSAGE ? known->descriptor : NULL;
    if (known && schema == &pb__profiler_plugin_data__descriptor && strcmp(known->name, "data") == 0)
        inner = mutation->payload;
    size_t begin = pb_begin(out, field.number);
    if (inner && below(&mutation->seed, 32))
        mutate_message(mutation, inner, field.bytes);
    else
        mutate_bytes(mutation, field.bytes);
    pb_end(out, begin);
}

// Large fields are chosen more often.
static void mutate_message(struct mutation *mutation, const ProtobufCMessageDescriptor *schema, struct bytes message)
{
    size_t chosen = below(&mutation->seed, message.size + 1), start = 0, end = 0;
    struct pb_reader reader = pb_read(message);
    struct pb_field field = { 0 };
    while (end <= chosen && pb_next(&reader, &field)) {
        start = end;
        end = (size_t)(reader.next - message.data);
    }
    size_t how = below(&mutation->seed, 16);
    bool adds = (end <= chosen || how == 0) && schema->n_fields, repeats = how == 1, drops = how == 2;
    buf_append(mutation->out, message.data, adds || repeats ? end : start);
    if (adds)
        mutate_field(mutation, schema, new_field(&schema->fields[below(&mutation->seed, schema->n_fields)]));
    else if (!drops && field.number)
        mutate_field(mutation, schema, field);
    fuzz_take(&message, end);
    buf_append(mutation->out, message.data, message.size);
}

void mutate_protobuf(const ProtobufCMessageDescriptor *schema, struct bytes message, unsigned seed, scrambler *scramble,
                     struct buf *out)
{
    mutate_message(&(struct mutation){ seed, scramble, .out = out }, schema, message);
}

static void mutate_record(struct mutation *mutation, struct bytes encoded)
{
    struct buf *out = mutation->out;
    struct record record;
    fuzz_take(&encoded, HTRACE_PREFIX_SIZE);
    REQUIRE(record_decode(encoded, &record));
    AUTO_FREE char *name = strndup((const char *)record.name.data, record.name.size);
    mutation->payload = plugin_payload_schema(name);
    size_t start = out->size;
    buf_append(out, "size", HTRACE_PREFIX_SIZE);
    mutate_message(mutation, &pb__profiler_plugin_data__descriptor, encoded);
    uint32_t size = htole32((uint32_t)(out->size - start - HTRACE_PREFIX_SIZE));
    memcpy(out->data + start, &size, sizeof size);
}

bool mutate_htrace(struct bytes input, unsigned seed, scrambler *scramble, struct buf *out)
{
    SCOPED(pieces) records = { 0 };
    struct htrace_reader reader = { 0 };
    struct bytes rest = input;
    for (struct htrace_item item = { 0 }; item.kind != HTRACE_ITEM_END;) {
        htrace_reader_next(&reader, rest, true, &item);
        struct bytes piece = fuzz_take(&rest, item.size);
        REQUIRE(item.kind != HTRACE_ITEM_RECORD || vec_push(&records, piece));
    }
    if (!records.count || !below(&seed, 8))
        return false;
    struct bytes record = records.items[below(&seed, records.count)];
    struct bytes other = records.items[below(&seed, records.count)];
    size_t start = (size_t)(record.data - input.data), end = start + record.size, how = below(&seed, 16);
    buf_append(out, input.data, how == 0 ? end : start);
    if (how != 1)
        mutate_record(&(struct mutation){ seed, scramble, .out = out }, how == 0 ? other : record);
    buf_append(out, input.data + end, input.size - end);
    return true;
}
