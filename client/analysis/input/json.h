// A JSON tokenizer over bytes in memory. It allocates nothing and leaves numbers as text, so that times stay exact.
//
//     for (struct bytes key; json_next_member(&json, &key);) // Behind the '{'.
//         value = json_value(&json);
#pragma once

#include "client/analysis/input/scan.h"

enum {
    JSON_MAX_DEPTH = 64
};

enum json_failure {
    JSON_FINE,
    JSON_RAN_OUT,
    JSON_MALFORMED,
    JSON_TOO_DEEP,
};

// After a failure every function finds nothing.
struct json {
    struct bytes rest;
    enum json_failure failure;
    unsigned depth;
};

// Passes white space and gives the next byte, or 0.
uint8_t json_peek(struct json *json);
bool json_take(struct json *json, uint8_t byte);

// The text of the next whole value. That of a string has its quotes.
struct bytes json_value(struct json *json);

// False behind the closing bracket, and on failure. `key` has its quotes.
bool json_next_member(struct json *json, struct bytes *key);
bool json_next_element(struct json *json);

// A string's contents, in `scratch` if it had escapes. Any other value is given as it is.
struct bytes json_unquote(struct bytes value, struct buf *scratch);
