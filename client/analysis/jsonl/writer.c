#include "client/analysis/jsonl/writer.h"

#include <inttypes.h>
#include <math.h>

#include "common/escape.h"
#include "common/text.h"
#include "proto/message.h"

void json_key(struct buf *out, const char *key)
{
    uint8_t last = out->size ? out->data[out->size - 1] : '[';
    if (last != '[' && last != '{' && last != ':')
        buf_append_byte(out, ',');
    if (key) {
        buf_append_byte(out, '"');
        buf_append_string(out, key);
        buf_append_string(out, "\":");
    }
}

void json_open(struct buf *out, const char *key, char bracket)
{
    json_key(out, key);
    buf_append_byte(out, (uint8_t)bracket);
}

void json_raw(struct buf *out, const char *key, struct bytes json)
{
    json_key(out, key);
    buf_append(out, json.data, json.size);
}

void json_text(struct buf *out, const char *key, struct bytes text)
{
    json_key(out, key);
    json_append_text(out, text);
}

void json_c_string(struct buf *out, const char *key, const char *string)
{
    if (string)
        json_text(out, key, bytes_of_string(string));
    else
        json_raw(out, key, bytes_of_string("null"));
}

void json_hex(struct buf *out, const char *key, struct bytes bytes)
{
    json_open(out, key, '"');
    text_append_hex(out, bytes);
    buf_append_byte(out, '"');
}

void json_bool(struct buf *out, const char *key, bool value)
{
    json_raw(out, key, bytes_of_string(value ? "true" : "false"));
}

void json_number(struct buf *out, const char *key, int64_t value)
{
    json_key(out, key);
    number_append_int(out, value);
}

void json_double(struct buf *out, const char *key, double value)
{
    json_key(out, key);
    if (isfinite(value))
        number_append_real(out, value);
    else
        buf_append_string(out, "null");
}

void json_int64(struct buf *out, const char *key, int64_t value)
{
    json_open(out, key, '"');
    number_append_int(out, value);
    buf_append_byte(out, '"');
}

void json_uint64(struct buf *out, const char *key, uint64_t value)
{
    if (value <= INT64_MAX) {
        json_int64(out, key, (int64_t)value);
        return;
    }
    json_key(out, key);
    buf_printf(out, "\"%" PRIu64 "\"", value);
}

void json_address(struct buf *out, const char *key, uint64_t value)
{
    json_key(out, key);
    buf_printf(out, "\"0x%" PRIx64 "\"", value);
}

void json_enum(struct buf *out, const char *key, const ProtobufCEnumDescriptor *type, int value)
{
    const ProtobufCEnumValue *known = protobuf_c_enum_descriptor_get_value(type, value);
    if (known)
        json_c_string(out, key, known->name);
    else
        json_number(out, key, value);
}

static void write_value(struct buf *out, const char *key, const ProtobufCFieldDescriptor *field, const void *value)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_INT32:
    case PROTOBUF_C_TYPE_SINT32:
    case PROTOBUF_C_TYPE_SFIXED32:
        json_number(out, key, *(const int32_t *)value);
        break;
    case PROTOBUF_C_TYPE_UINT32:
    case PROTOBUF_C_TYPE_FIXED32:
        json_number(out, key, *(const uint32_t *)value);
        break;
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_SFIXED64:
        json_int64(out, key, *(const int64_t *)value);
        break;
    case PROTOBUF_C_TYPE_FLOAT:
        json_double(out, key, *(const float *)value);
        break;
    case PROTOBUF_C_TYPE_DOUBLE:
        json_double(out, key, *(const double *)value);
        break;
    case PROTOBUF_C_TYPE_BOOL:
        json_bool(out, key, *(const protobuf_c_boolean *)value);
        break;
    case PROTOBUF_C_TYPE_ENUM:
        json_enum(out, key, field->descriptor, *(const int *)value);
        break;
    case PROTOBUF_C_TYPE_STRING:
        json_c_string(out, key, *(char *const *)value);
        break;
    case PROTOBUF_C_TYPE_BYTES:
        json_hex(out, key, bytes_of_binary(*(const ProtobufCBinaryData *)value));
        break;
    case PROTOBUF_C_TYPE_MESSAGE:
        json_message(out, key, *(ProtobufCMessage *const *)value);
        break;
    default:
        json_uint64(out, key, *(const uint64_t *)value);
        break;
    }
}

static bool is_listed(const char *name, const char *const *names)
{
    while (names && *names && strcmp(*names, name) != 0)
        names++;
    return names && *names;
}

void json_fields(struct buf *out, const ProtobufCMessage *message, const char *const *except)
{
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        const void *member = (const char *)message + field->offset;
        const void *quantifier = (const char *)message + field->quantifier_offset;
        if (is_listed(field->name, except))
            continue;
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            json_open(out, field->name, '[');
            for (size_t item = 0; item < *(const size_t *)quantifier; item++)
                write_value(out, NULL, field, *(char *const *)member + item * message_value_size(field->type));
            buf_append_byte(out, ']');
        } else if (!(field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) || *(const uint32_t *)quantifier == field->id) {
            write_value(out, field->name, field, member);
        }
    }
}

void json_message(struct buf *out, const char *key, const ProtobufCMessage *message)
{
    if (!message) {
        json_c_string(out, key, NULL);
        return;
    }
    json_open(out, key, '{');
    json_fields(out, message, NULL);
    buf_append_byte(out, '}');
}
