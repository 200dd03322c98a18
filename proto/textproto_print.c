#include <inttypes.h>
#include <stdio.h>

#include "common/text.h"
#include "proto/message.h"
#include "proto/text_lexer.h"
#include "proto/textproto.h"

static void print_message(const ProtobufCMessage *message, int indent, struct buf *out);

static bool is_default(ProtobufCType type, const void *value)
{
    if (type == PROTOBUF_C_TYPE_STRING)
        return !*(char *const *)value || !**(char *const *)value;
    if (type == PROTOBUF_C_TYPE_BYTES)
        return !((const ProtobufCBinaryData *)value)->len;
    return memcmp(value, &(uint64_t){ 0 }, message_value_size(type)) == 0;
}

// With the fewest digits that read back as the same number.
static void print_real(double value, bool single, struct buf *out)
{
    char text[32];
    for (int digits = single ? 6 : 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if ((single ? strtof(text, NULL) : strtod(text, NULL)) == value)
            break;
    }
    buf_append_string(out, text);
}

static void print_enum(const ProtobufCEnumDescriptor *type, int number, struct buf *out)
{
    const ProtobufCEnumValue *known = protobuf_c_enum_descriptor_get_value(type, number);
    if (known)
        buf_append_string(out, known->name);
    else
        buf_printf(out, "%d", number);
}

static void print_scalar(const ProtobufCFieldDescriptor *field, const void *value, struct buf *out)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_INT32:
    case PROTOBUF_C_TYPE_SINT32:
    case PROTOBUF_C_TYPE_SFIXED32:
        buf_printf(out, "%" PRId32, *(const int32_t *)value);
        break;
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_SFIXED64:
        buf_printf(out, "%" PRId64, *(const int64_t *)value);
        break;
    case PROTOBUF_C_TYPE_UINT32:
    case PROTOBUF_C_TYPE_FIXED32:
        buf_printf(out, "%" PRIu32, *(const uint32_t *)value);
        break;
    case PROTOBUF_C_TYPE_FLOAT:
        print_real(*(const float *)value, true, out);
        break;
    case PROTOBUF_C_TYPE_DOUBLE:
        print_real(*(const double *)value, false, out);
        break;
    case PROTOBUF_C_TYPE_BOOL:
        buf_append_string(out, *(const protobuf_c_boolean *)value ? "true" : "false");
        break;
    case PROTOBUF_C_TYPE_ENUM:
        print_enum(field->descriptor, *(const int *)value, out);
        break;
    case PROTOBUF_C_TYPE_STRING:
        text_append_quoted(out, bytes_of_string(is_default(field->type, value) ? "" : *(char *const *)value));
        break;
    case PROTOBUF_C_TYPE_BYTES:
        text_append_quoted(out, bytes_of_binary(*(const ProtobufCBinaryData *)value));
        break;
    default:
        buf_printf(out, "%" PRIu64, *(const uint64_t *)value);
        break;
    }
}

static void print_value(const ProtobufCFieldDescriptor *field, const void *value, int indent, struct buf *out)
{
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        buf_printf(out, "%*s%s {\n", indent, "", field->name);
        if (!is_default(field->type, value))
            print_message(*(ProtobufCMessage *const *)value, indent + 2, out);
        buf_printf(out, "%*s}\n", indent, "");
    } else {
        buf_printf(out, "%*s%s: ", indent, "", field->name);
        print_scalar(field, value, out);
        buf_append_byte(out, '\n');
    }
}

static void print_message(const ProtobufCMessage *message, int indent, struct buf *out)
{
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        const void *member = (const char *)message + field->offset;
        const void *quantifier = (const char *)message + field->quantifier_offset;
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            for (size_t item = 0; item < *(const size_t *)quantifier; item++)
                print_value(field, *(char *const *)member + item * message_value_size(field->type), indent, out);
        } else if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF ? *(const uint32_t *)quantifier == field->id
                                                              : !is_default(field->type, member)) {
            print_value(field, member, indent, out);
        }
    }
}

void textproto_print(const ProtobufCMessage *message, struct buf *out)
{
    print_message(message, 0, out);
}
