#include "proto/message.h"

#include <errno.h>

#include "proto/pb.h"

struct sonde_error *message_unpack(const ProtobufCMessageDescriptor *descriptor, struct bytes bytes, void *ret)
{
    errno = 0;
    ProtobufCMessage *message = protobuf_c_message_unpack(descriptor, NULL, bytes.size, bytes.data);
    if (!message && errno == ENOMEM)
        return sonde_error_no_memory();
    if (!message)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "these %zu bytes are not a protobuf %s", bytes.size,
                                  descriptor->short_name);
    *(void **)ret = message;
    return NULL;
}

struct sonde_error *message_copy(const ProtobufCMessage *message, void *ret)
{
    SCOPED(buf) packed = { 0 };
    message_pack(message, &packed);
    return packed.failed ? sonde_error_no_memory() : message_unpack(message->descriptor, buf_bytes(&packed), ret);
}

void message_destroy(void *message)
{
    protobuf_c_message_free_unpacked(message, NULL);
}

void message_pack(const ProtobufCMessage *message, struct buf *out)
{
    uint8_t *end = buf_reserve(out, protobuf_c_message_get_packed_size(message));
    if (end)
        out->size += protobuf_c_message_pack(message, end);
}

void message_put(struct buf *out, uint32_t field, const ProtobufCMessage *message)
{
    size_t begin = pb_begin(out, field);
    message_pack(message, out);
    pb_end(out, begin);
}

size_t message_value_size(ProtobufCType type)
{
    switch (type) {
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_SFIXED64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
    case PROTOBUF_C_TYPE_DOUBLE:
        return sizeof(uint64_t);
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(void *);
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    default:
        return sizeof(uint32_t);
    }
}
