// Protobuf's text format, for any message that protobuf-c describes.
#pragma once

#include "proto/message.h"

struct text_node;

struct textproto_options {
    // Hears of unknown fields, which are skipped. The message has the form of an error's.
    void (*warn)(void *context, const char *message);
    void *context;
    bool strict; // What would be a warning is an error.
};

// Errors read "FILE:LINE:COLUMN: what; the nearest valid name". `options` may be NULL.
// `ret` is the address of a pointer to the generated type. Free the result with message_destroy().
struct sonde_error *textproto_parse(const ProtobufCMessageDescriptor *descriptor, const char *file_name,
                                    struct bytes text, const struct textproto_options *options, void *ret);

// For dialects, which edit the tree first: appends the wire encoding of a block.
struct sonde_error *textproto_encode(const ProtobufCMessageDescriptor *descriptor, struct text_node *block,
                                     const struct textproto_options *options, struct buf *out);

// Appends one field a line, leaving out those at their defaults. The text is safe on a terminal.
void textproto_print(const ProtobufCMessage *message, struct buf *out);
