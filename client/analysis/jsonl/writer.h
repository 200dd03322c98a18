// JSON values, appended to a buffer. The commas follow from what stands there already.
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "common/buf.h"

// Begins an element, or with a `key` a member. Every function below does so itself. Keys are our own, so not escaped.
void json_key(struct buf *out, const char *key);

// `bracket` is '{' or '['. The caller appends the closing one.
void json_open(struct buf *out, const char *key, char bracket);

void json_raw(struct buf *out, const char *key, struct bytes json);
void json_text(struct buf *out, const char *key, struct bytes text);
void json_c_string(struct buf *out, const char *key, const char *string); // NULL is null.
void json_hex(struct buf *out, const char *key, struct bytes bytes);
void json_bool(struct buf *out, const char *key, bool value);
void json_number(struct buf *out, const char *key, int64_t value); // Of 32 bits.
void json_double(struct buf *out, const char *key, double value);  // null unless it is finite.

// These three are strings, because many readers hold a number in a double.
void json_int64(struct buf *out, const char *key, int64_t value);
void json_uint64(struct buf *out, const char *key, uint64_t value);
void json_address(struct buf *out, const char *key, uint64_t value);

void json_enum(struct buf *out, const char *key, const ProtobufCEnumDescriptor *type, int value);

// A message's fields as members, zeros included. `except` is NULL, or names that end with NULL.
void json_fields(struct buf *out, const ProtobufCMessage *message, const char *const *except);
void json_message(struct buf *out, const char *key, const ProtobufCMessage *message);
