// The tokens of protobuf's text format and of rules, and errors that point into the text.
#pragma once

#include "common/buf.h"
#include "common/error.h"

// Both numbers count from 1. A column is a character.
struct text_place {
    const char *file;
    unsigned line, column;
};

// "FILE:LINE:COLUMN: <format>"
MUST_USE struct sonde_error *text_error(struct text_place place, const char *format, ...) PRINTF_LIKE(2);

// Any other token is the punctuation character itself.
enum {
    TOKEN_END = 0,
    TOKEN_WORD = 'w',     // A name or a number.
    TOKEN_STRING = 's',   // Unescaped, with neighbouring strings joined, except in rules.
    TOKEN_OPERATOR = 'o', // In rules: a run of <, >, = and !.
};

struct text_lexer {
    struct buf converted; // The input as UTF-8, if it came as UTF-16.
    const uint8_t *next, *end;
    struct text_place here;
    bool reads_rules;

    // Just behind the token before this one.
    const uint8_t *last_end;
    struct text_place last_place;

    int token;
    const uint8_t *start;
    struct text_place place;
    struct buf value;
};

// Reads the first token. `text` must outlive the lexer, which needs deinit also after an error.
struct sonde_error *text_lexer_init(struct text_lexer *lexer, const char *file_name, struct bytes text);
// The same for rules. There a word lasts to the next blank or operator, and """ quotes several lines, without escapes.
struct sonde_error *text_lexer_init_rules(struct text_lexer *lexer, const char *file_name, struct bytes text);
void text_lexer_deinit(struct text_lexer *lexer);

struct sonde_error *text_lexer_advance(struct text_lexer *lexer);

// Appends a quoted string that the lexer reads back as `text`, and that is safe on a terminal.
void text_append_quoted(struct buf *out, struct bytes text);
