// Changes that chance would take too long to find: extreme numbers, and fields deep inside nested messages.
#pragma once

#include "proto/message.h"
#include "tests/fuzz/fuzz.h"

typedef size_t scrambler(uint8_t *data, size_t size, size_t capacity);

// Replaces a decimal number, or repeats a line.
bool mutate_text(struct bytes input, unsigned seed, scrambler *scramble, struct buf *out);

// Replaces an aligned binary number.
bool mutate_words(struct bytes input, unsigned seed, scrambler *scramble, struct buf *out);

// Changes, adds, repeats or drops a field, at any depth.
void mutate_protobuf(const ProtobufCMessageDescriptor *schema, struct bytes message, unsigned seed, scrambler *scramble,
                     struct buf *out);

// Repeats or drops a record, or changes one of its fields by its plugin's schema.
bool mutate_htrace(struct bytes input, unsigned seed, scrambler *scramble, struct buf *out);
