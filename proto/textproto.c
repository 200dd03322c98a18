// Text becomes the wire encoding, and protobuf-c builds the message from that, so it is freed like any other.
#include "proto/textproto.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "common/text.h"
#include "proto/pb.h"
#include "proto/text_tree.h"

static const struct integer_type {
    uint64_t max;
    enum pb_wire_type wire;
    bool is_signed, zigzag;
} integer_types[] = {
    [PROTOBUF_C_TYPE_INT32] = { INT32_MAX, PB_VARINT, .is_signed = true },
    [PROTOBUF_C_TYPE_SINT32] = { INT32_MAX, PB_VARINT, .is_signed = true, .zigzag = true },
    [PROTOBUF_C_TYPE_SFIXED32] = { INT32_MAX, PB_FIXED32, .is_signed = true },
    [PROTOBUF_C_TYPE_INT64] = { INT64_MAX, PB_VARINT, .is_signed = true },
    [PROTOBUF_C_TYPE_SINT64] = { INT64_MAX, PB_VARINT, .is_signed = true, .zigzag = true },
    [PROTOBUF_C_TYPE_SFIXED64] = { INT64_MAX, PB_FIXED64, .is_signed = true },
    [PROTOBUF_C_TYPE_UINT32] = { UINT32_MAX, PB_VARINT },
    [PROTOBUF_C_TYPE_FIXED32] = { UINT32_MAX, PB_FIXED32 },
    [PROTOBUF_C_TYPE_UINT64] = { UINT64_MAX, PB_VARINT },
    [PROTOBUF_C_TYPE_FIXED64] = { UINT64_MAX, PB_FIXED64 },
};

static struct sonde_error *warn(const struct textproto_options *options, struct sonde_error *err)
{
    if (options && options->strict)
        return err;
    if (options && options->warn)
        options->warn(options->context, err->message);
    sonde_error_destroy(err);
    return NULL;
}

static struct sonde_error *wrong_value(struct text_node *node, const char *wanted)
{
    if (node->kind == TEXT_BLOCK)
        return text_error(node->value_place, "'%s' takes %s, not a block", node->name, wanted);
    return text_error(node->value_place,
                      node->kind == TEXT_STRING ? "'%s' takes %s, not the string \"%.60s\""
                                                : "'%s' takes %s, not '%.60s'",
                      node->name, wanted, buf_string(&node->value));
}

static void put_number(struct buf *out, uint32_t field, enum pb_wire_type wire, uint64_t value)
{
    if (wire == PB_VARINT) {
        pb_put_head(out, field, wire, value);
        return;
    }
    value = htole64(value);
    pb_append_varint(out, field << 3 | wire);
    buf_append(out, &value, wire == PB_FIXED32 ? 4 : 8);
}

// A negative number comes back in two's complement.
static struct sonde_error *read_integer(struct text_node *node, const struct integer_type *type, uint64_t *value)
{
    const char *text = buf_string(&node->value);
    bool negative = *text == '-';
    char *end;
    errno = 0;
    *value = strtoull(text + negative, &end, 0);
    if (node->kind != TEXT_WORD || !isdigit((uint8_t)text[negative]) || *end)
        return wrong_value(node, "a whole number");
    if (errno || *value > (!negative ? type->max : type->is_signed ? type->max + 1 : 0))
        return text_error(node->value_place, "%.60s is out of range; '%s' takes %" PRId64 " to %" PRIu64, text,
                          node->name, type->is_signed ? -(int64_t)type->max - 1 : 0, type->max);
    if (negative)
        *value = -*value;
    return NULL;
}

static struct sonde_error *encode_integer(const ProtobufCFieldDescriptor *field, struct text_node *node,
                                          const struct textproto_options *options, struct buf *out)
{
    const struct integer_type *type = &integer_types[field->type];
    uint64_t value;
    TRY(read_integer(node, type, &value));
    const char *text = buf_string(&node->value);
    if (text[0] == '0' && isdigit((uint8_t)text[1]) && value > 7)
        TRY(warn(options, text_error(node->value_place, "%.60s is octal for %" PRIu64 "; remove the leading zeros",
                                     text, value)));
    put_number(out, field->id, type->wire, type->zigzag ? pb_zigzag((int64_t)value) : value);
    return NULL;
}

static struct sonde_error *encode_real(const ProtobufCFieldDescriptor *field, struct text_node *node, struct buf *out)
{
    const char *text = buf_string(&node->value);
    char *end;
    errno = 0;
    double value = strtod(text, &end);
    if (node->kind != TEXT_WORD || end == text || (*end && strcasecmp(end, "f") != 0))
        return wrong_value(node, "a number");
    bool single = field->type == PROTOBUF_C_TYPE_FLOAT;
    if (isinf(value) ? errno == ERANGE : single && (value > FLT_MAX || value < -FLT_MAX))
        return text_error(node->value_place, "%.60s is out of range for '%s'", text, node->name);
    union {
        float single;
        double full;
        uint32_t bits32;
        uint64_t bits64;
    } number;
    if (single)
        number.single = (float)value;
    else
        number.full = value;
    put_number(out, field->id, single ? PB_FIXED32 : PB_FIXED64, single ? number.bits32 : number.bits64);
    return NULL;
}

static struct sonde_error *encode_bool(const ProtobufCFieldDescriptor *field, struct text_node *node, struct buf *out)
{
    static const char *const words[] = { "false", "true", "f", "t", "0", "1" };
    for (size_t i = 0; i < COUNT_OF(words) && node->kind == TEXT_WORD; i++) {
        if (strcasecmp(buf_string(&node->value), words[i]) == 0) {
            put_number(out, field->id, PB_VARINT, i % 2);
            return NULL;
        }
    }
    return wrong_value(node, "true or false");
}

static struct sonde_error *encode_enum(const ProtobufCFieldDescriptor *field, struct text_node *node, struct buf *out)
{
    const ProtobufCEnumDescriptor *type = field->descriptor;
    const char *text = buf_string(&node->value);
    if (node->kind != TEXT_WORD)
        return sonde_error_hint(wrong_value(node, "a name without quotes"), "an example is %s", type->values[0].name);
    const ProtobufCEnumValue *found = protobuf_c_enum_descriptor_get_value_by_name(type, text);
    if (isdigit((uint8_t)text[*text == '-'])) {
        uint64_t number;
        TRY(read_integer(node, &integer_types[PROTOBUF_C_TYPE_INT32], &number));
        found = protobuf_c_enum_descriptor_get_value(type, (int)number);
    }
    if (!found) {
        struct nearest nearest = { .wanted = text };
        for (unsigned i = 0; i < type->n_values; i++)
            nearest_offer(&nearest, type->values[i].name);
        return text_error(node->value_place, "'%s' has no value '%.60s'; the nearest is '%s'", node->name, text,
                          nearest.best);
    }
    put_number(out, field->id, PB_VARINT, (uint64_t)(int64_t)found->value);
    return NULL;
}

static bool is_text(struct bytes bytes)
{
    uint32_t c = 1;
    for (size_t at = 0, length; at < bytes.size; at += length) {
        length = text_decode_utf8(bytes.data + at, bytes.size - at, &c);
        if (!length || !c)
            return false;
    }
    return true;
}

static struct sonde_error *encode_string(const ProtobufCFieldDescriptor *field, struct text_node *node, struct buf *out)
{
    if (node->kind != TEXT_STRING)
        return wrong_value(node, "a string in quotes");
    if (field->type == PROTOBUF_C_TYPE_STRING && !is_text(buf_bytes(&node->value)))
        return text_error(node->value_place, "'%s' takes UTF-8 text without zero bytes; save the file as UTF-8",
                          node->name);
    pb_put_bytes(out, field->id, node->value.data, node->value.size);
    return NULL;
}

static struct sonde_error *encode_field(const ProtobufCFieldDescriptor *field, struct text_node *node,
                                        const struct textproto_options *options, struct buf *out)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE: {
        if (node->kind != TEXT_BLOCK)
            return wrong_value(node, "a block in { }");
        size_t begin = pb_begin(out, field->id);
        TRY(textproto_encode(field->descriptor, node, options, out));
        pb_end(out, begin);
        return NULL;
    }
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_BYTES:
        return encode_string(field, node, out);
    case PROTOBUF_C_TYPE_ENUM:
        return encode_enum(field, node, out);
    case PROTOBUF_C_TYPE_BOOL:
        return encode_bool(field, node, out);
    case PROTOBUF_C_TYPE_FLOAT:
    case PROTOBUF_C_TYPE_DOUBLE:
        return encode_real(field, node, out);
    default:
        return encode_integer(field, node, options, out);
    }
}

static struct sonde_error *unknown_field(const ProtobufCMessageDescriptor *descriptor, const struct text_node *node)
{
    struct nearest nearest = { .wanted = node->name };
    for (unsigned i = 0; i < descriptor->n_fields; i++)
        nearest_offer(&nearest, descriptor->fields[i].name);
    struct sonde_error *err = text_error(node->place, "%s has no field '%s'", descriptor->short_name, node->name);
    return nearest.best ? sonde_error_hint(err, "the nearest is '%s'", nearest.best) : err;
}

static bool share_oneof(const ProtobufCFieldDescriptor *a, const ProtobufCFieldDescriptor *b)
{
    return (a->flags & b->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) && a->quantifier_offset == b->quantifier_offset;
}

// On the wire the later value would win, and the earlier one would vanish without a word.
static struct sonde_error *refuse_second_value(const ProtobufCMessageDescriptor *descriptor,
                                               const ProtobufCFieldDescriptor *field, const struct text_node *block,
                                               const struct text_node *node)
{
    for (const struct text_node *earlier = block->children; earlier != node; earlier = earlier->next) {
        const ProtobufCFieldDescriptor *other =
            protobuf_c_message_descriptor_get_field_by_name(descriptor, earlier->name);
        if (other == field)
            return text_error(node->place, "'%s' takes one value, and has one from line %u", node->name,
                              earlier->place.line);
        if (other && share_oneof(field, other))
            return text_error(node->place, "'%s' cannot go with '%s' of line %u; keep one", node->name, earlier->name,
                              earlier->place.line);
    }
    return NULL;
}

struct sonde_error *textproto_encode(const ProtobufCMessageDescriptor *descriptor, struct text_node *block,
                                     const struct textproto_options *options, struct buf *out)
{
    for (struct text_node *node = block->children; node; node = node->next) {
        const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field_by_name(descriptor, node->name);
        if (!field) {
            TRY(warn(options, unknown_field(descriptor, node)));
            continue;
        }
        if (field->label != PROTOBUF_C_LABEL_REPEATED)
            TRY(refuse_second_value(descriptor, field, block, node));
        TRY(encode_field(field, node, options, out));
    }
    return out->failed ? sonde_error_no_memory() : NULL;
}

struct sonde_error *textproto_parse(const ProtobufCMessageDescriptor *descriptor, const char *file_name,
                                    struct bytes text, const struct textproto_options *options, void *ret)
{
    AUTO(text_node) root = NULL;
    SCOPED(buf) encoded = { 0 };
    TRY(text_tree_parse(file_name, text, &root));
    TRY(textproto_encode(descriptor, root, options, &encoded));
    return message_unpack(descriptor, buf_bytes(&encoded), ret);
}
