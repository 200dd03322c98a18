// Conveniences around protobuf-c's messages.
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "common/buf.h"
#include "common/error.h"

// `AUTO_PB(Pb__CpuConfig) config = NULL;` frees an unpacked message when it leaves its scope.
#define AUTO_PB(type) __attribute__((cleanup(message_cleanup))) type *

// `ret` is the address of a pointer to the generated type. Free the result with message_destroy().
struct sonde_error *message_unpack(const ProtobufCMessageDescriptor *descriptor, struct bytes bytes, void *ret);

// A deep copy, with `ret` as above.
struct sonde_error *message_copy(const ProtobufCMessage *message, void *ret);

// Accepts NULL.
void message_destroy(void *message);

static inline void message_cleanup(void *pointer)
{
    message_destroy(*(void **)pointer);
}

// Appends the message's encoding: bare, or as a field of an enclosing message.
void message_pack(const ProtobufCMessage *message, struct buf *out);
void message_put(struct buf *out, uint32_t field, const ProtobufCMessage *message);

// Of one value in a generated struct, or in the array of a repeated field.
size_t message_value_size(ProtobufCType type);

// message_pack() for a buffer that holds nothing else.
static inline struct sonde_error *message_encode(const ProtobufCMessage *message, struct buf *out)
{
    message_pack(message, out);
    return out->failed ? sonde_error_no_memory() : NULL;
}

// Messages cross libsonde's interface as bytes of its own type.
static inline struct bytes bytes_of_public(struct sonde_bytes bytes)
{
    return (struct bytes){ bytes.data, bytes.size };
}

static inline struct sonde_bytes public_bytes(struct bytes bytes)
{
    return (struct sonde_bytes){ bytes.data, bytes.size };
}

static inline struct bytes bytes_of_binary(ProtobufCBinaryData binary)
{
    return (struct bytes){ binary.data, binary.len };
}

static inline ProtobufCBinaryData binary_of_bytes(struct bytes bytes)
{
    return (ProtobufCBinaryData){ .data = (uint8_t *)bytes.data, .len = bytes.size };
}
