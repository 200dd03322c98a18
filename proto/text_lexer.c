#include "proto/text_lexer.h"

#include <ctype.h>

#include "common/text.h"

#define BLOCK_QUOTE "\"\"\""

static const char escape_letters[] = "abfnrtv\\'\"?";
static const char escape_values[] = "\a\b\f\n\r\t\v\\'\"?";

struct sonde_error *text_error(struct text_place place, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    struct sonde_error *err = sonde_error_vcreate(SONDE_INVALID_ARGUMENT, format, args);
    va_end(args);
    return sonde_error_wrap(err, "%s:%u:%u", place.file, place.line, place.column);
}

static bool is_one_of(int c, const char *set)
{
    return c > 0 && strchr(set, c);
}

static bool is_surrogate(uint32_t c)
{
    return c >= 0xd800 && c <= 0xdfff;
}

static void append_utf8(struct buf *out, uint32_t c)
{
    static const uint8_t leads[] = { 0, 0xc0, 0xe0, 0xf0 };
    int tail = (c >= 0x80) + (c >= 0x800) + (c >= 0x10000);
    buf_append_byte(out, (uint8_t)(leads[tail] | c >> 6 * tail));
    while (tail--)
        buf_append_byte(out, (uint8_t)(0x80 | (c >> 6 * tail & 0x3f)));
}

// Windows PowerShell's `>` writes UTF-16.
static struct sonde_error *convert_utf16(struct text_lexer *lexer, struct bytes text)
{
    size_t high = text.data[0] == 0xff;
    uint32_t first_half = 0;
    bool damaged = text.size % 2;
    for (size_t at = 0; at < text.size && !damaged; at += 2) {
        uint32_t unit = (uint32_t)text.data[at + high] << 8 | text.data[at + 1 - high];
        damaged = (first_half != 0) != (is_surrogate(unit) && unit >= 0xdc00);
        if (!first_half && is_surrogate(unit)) {
            first_half = unit;
            continue;
        }
        append_utf8(&lexer->converted, first_half ? 0x10000 + ((first_half & 0x3ff) << 10 | (unit & 0x3ff)) : unit);
        first_half = 0;
    }
    if (damaged || first_half)
        return text_error(lexer->here, "this is damaged UTF-16; save the file as UTF-8");
    return lexer->converted.failed ? sonde_error_no_memory() : NULL;
}

static struct sonde_error *open_text(struct text_lexer *lexer, const char *file_name, struct bytes text)
{
    *lexer = (struct text_lexer){ .here = { file_name, 1, 1 } };
    if (text.size >= 2 && (memcmp(text.data, "\xff\xfe", 2) == 0 || memcmp(text.data, "\xfe\xff", 2) == 0)) {
        TRY(convert_utf16(lexer, text));
        text = buf_bytes(&lexer->converted);
    }
    if (!text.size)
        text = bytes_of_string("");
    if (memchr(text.data, 0, text.size))
        return text_error(lexer->here, "this holds zero bytes, so it is binary, UTF-16 or UTF-32; save it as UTF-8");
    lexer->next = text.data + (text.size >= 3 && memcmp(text.data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
    lexer->end = text.data + text.size;
    return NULL;
}

struct sonde_error *text_lexer_init(struct text_lexer *lexer, const char *file_name, struct bytes text)
{
    TRY(open_text(lexer, file_name, text));
    return text_lexer_advance(lexer);
}

struct sonde_error *text_lexer_init_rules(struct text_lexer *lexer, const char *file_name, struct bytes text)
{
    TRY(open_text(lexer, file_name, text));
    lexer->reads_rules = true;
    return text_lexer_advance(lexer);
}

void text_lexer_deinit(struct text_lexer *lexer)
{
    buf_deinit(&lexer->converted);
    buf_deinit(&lexer->value);
}

// 0 at the end.
static uint8_t peek(const struct text_lexer *lexer)
{
    return lexer->next < lexer->end ? *lexer->next : 0;
}

static uint8_t take(struct text_lexer *lexer)
{
    uint8_t c = *lexer->next++;
    if (c == '\n' || (c == '\r' && peek(lexer) != '\n')) {
        lexer->here.line++;
        lexer->here.column = 1;
    } else if ((c & 0xc0) != 0x80) {
        lexer->here.column++;
    }
    return c;
}

static bool at_line_end(const struct text_lexer *lexer)
{
    return !peek(lexer) || is_one_of(peek(lexer), "\r\n");
}

static size_t peek_character(const struct text_lexer *lexer, uint32_t *c)
{
    return text_decode_utf8(lexer->next, (size_t)(lexer->end - lexer->next), c);
}

// Text that is copied from a web page brings no-break, wide and invisible spaces along.
static bool is_blank(uint32_t c)
{
    return c == ' ' || (c >= '\t' && c <= '\r') || c == 0xa0 || (c >= 0x2000 && c <= 0x200b) || c == 0x202f ||
           c == 0x3000 || c == 0xfeff;
}

static void skip_blanks(struct text_lexer *lexer)
{
    uint32_t c;
    for (size_t length; (length = peek_character(lexer, &c)) && (is_blank(c) || c == '#');) {
        while (length--)
            take(lexer);
        while (c == '#' && !at_line_end(lexer))
            take(lexer);
    }
}

// Gives the number of digits that it took.
static int take_digits(struct text_lexer *lexer, uint32_t base, int most, uint32_t *value)
{
    int count = 0;
    for (*value = 0; count < most && (base == 16 ? isxdigit(peek(lexer)) : is_one_of(peek(lexer), "01234567"));
         count++) {
        int digit = tolower(take(lexer));
        *value = *value * base + (uint32_t)(isdigit(digit) ? digit - '0' : digit - 'a' + 10);
    }
    return count;
}

// Behind the backslash. False if it is no escape.
static bool read_escape(struct text_lexer *lexer)
{
    uint32_t value;
    if (is_one_of(peek(lexer), escape_letters)) {
        value = (uint8_t)escape_values[strchr(escape_letters, take(lexer)) - escape_letters];
    } else if (is_one_of(peek(lexer), "uU")) {
        int digits = take(lexer) == 'u' ? 4 : 8;
        if (take_digits(lexer, 16, digits, &value) != digits || value > 0x10ffff || is_surrogate(value))
            return false;
        append_utf8(&lexer->value, value);
        return true;
    } else if (is_one_of(peek(lexer), "xX")) {
        take(lexer);
        if (!take_digits(lexer, 16, 2, &value))
            return false;
    } else if (!take_digits(lexer, 8, 3, &value) || value > UINT8_MAX) {
        return false;
    }
    buf_append_byte(&lexer->value, (uint8_t)value);
    return true;
}

static struct sonde_error *read_string(struct text_lexer *lexer)
{
    struct text_place start = lexer->here;
    for (uint8_t quote = take(lexer); !at_line_end(lexer);) {
        struct text_place place = lexer->here;
        uint8_t c = take(lexer);
        if (c == quote)
            return NULL;
        if (c != '\\')
            buf_append_byte(&lexer->value, c);
        else if (!read_escape(lexer))
            return text_error(place, "this is not a valid escape; write a backslash itself as \\\\");
    }
    return text_error(start, "this string has no closing quote on its line");
}

static struct sonde_error *refuse_character(const struct text_lexer *lexer)
{
    uint32_t c;
    int length = (int)peek_character(lexer, &c);
    if (!length)
        return text_error(lexer->place, "the byte 0x%02x is not UTF-8; save the file as UTF-8", peek(lexer));
    if (c < ' ')
        return text_error(lexer->place, "unexpected control character 0x%02x", (unsigned)c);
    const char *hint = "text goes in quotes";
    if (c >= 0x2018 && c <= 0x201f)
        hint = "replace typographic quotes with plain ones (\")";
    else if ((c >= 0xff01 && c <= 0xff5e) || (c >= 0x2010 && c <= 0x2015) || c == 0x2212)
        hint = "replace it with the plain ASCII character";
    else if (c == 0x2264 || c == 0x2265)
        hint = "write <= or >=";
    else if (c == '/')
        hint = "a comment starts with '#', and a path goes in quotes";
    else if (c == '=')
        hint = "write 'name: value'";
    return text_error(lexer->place, "unexpected '%.*s'; %s", length, (const char *)lexer->next, hint);
}

static bool is_word_character(uint8_t c)
{
    return c < 0x80 && (isalnum(c) || is_one_of(c, "_.+-"));
}

static bool comes_next(const struct text_lexer *lexer, const char *text)
{
    return (size_t)(lexer->end - lexer->next) >= strlen(text) && memcmp(lexer->next, text, strlen(text)) == 0;
}

static bool take_text(struct text_lexer *lexer, const char *text)
{
    bool found = comes_next(lexer, text);
    for (size_t i = 0; found && text[i]; i++)
        take(lexer);
    return found;
}

// The length of the next character if it belongs to a word of a rule, and otherwise 0.
static size_t peek_rule_word(const struct text_lexer *lexer)
{
    uint32_t c;
    size_t length = peek_character(lexer, &c);
    bool is_lookalike = length && ((c >= 0x2010 && c <= 0x201f) || (c >= 0xff01 && c <= 0xff5e) || c == 0x2212 ||
                                   c == 0x2264 || c == 0x2265);
    if (!length || is_lookalike || is_blank(c) || c < ' ' || is_one_of(peek(lexer), "<>\""))
        return 0;
    return comes_next(lexer, "==") || comes_next(lexer, "!=") ? 0 : length;
}

static struct sonde_error *read_rule_token(struct text_lexer *lexer)
{
    if (take_text(lexer, BLOCK_QUOTE)) {
        lexer->token = TOKEN_STRING;
        while (!take_text(lexer, BLOCK_QUOTE)) {
            if (!peek(lexer))
                return text_error(lexer->place, "this text has no closing " BLOCK_QUOTE);
            // A comment of SQL ends only at a line feed.
            uint8_t c = take_text(lexer, "\r\n") ? '\n' : take(lexer);
            buf_append_byte(&lexer->value, c == '\r' ? '\n' : c);
        }
    } else if (is_one_of(peek(lexer), "\"'")) {
        lexer->token = TOKEN_STRING;
        TRY(read_string(lexer));
    } else if (peek_rule_word(lexer)) {
        lexer->token = TOKEN_WORD;
        for (size_t length; (length = peek_rule_word(lexer));)
            while (length--)
                buf_append_byte(&lexer->value, take(lexer));
    } else if (is_one_of(peek(lexer), "<>=!")) {
        lexer->token = TOKEN_OPERATOR;
        while (is_one_of(peek(lexer), "<>=!"))
            buf_append_byte(&lexer->value, take(lexer));
    } else {
        return refuse_character(lexer);
    }
    return NULL;
}

struct sonde_error *text_lexer_advance(struct text_lexer *lexer)
{
    lexer->last_end = lexer->next;
    lexer->last_place = lexer->here;
    skip_blanks(lexer);
    lexer->start = lexer->next;
    lexer->place = lexer->here;
    buf_clear(&lexer->value);
    uint8_t c = peek(lexer);
    if (!c) {
        lexer->token = TOKEN_END;
    } else if (lexer->reads_rules) {
        TRY(read_rule_token(lexer));
    } else if (is_one_of(c, "{}<>[]:,;")) {
        lexer->token = take(lexer);
    } else if (is_word_character(c)) {
        lexer->token = TOKEN_WORD;
        while (is_word_character(peek(lexer)))
            buf_append_byte(&lexer->value, take(lexer));
    } else if (is_one_of(c, "\"'")) {
        lexer->token = TOKEN_STRING;
        for (; is_one_of(peek(lexer), "\"'"); skip_blanks(lexer))
            TRY(read_string(lexer));
    } else {
        return refuse_character(lexer);
    }
    return lexer->value.failed ? sonde_error_no_memory() : NULL;
}

void text_append_quoted(struct buf *out, struct bytes text)
{
    buf_append_byte(out, '"');
    for (size_t at = 0, length; at < text.size; at += length) {
        uint32_t c;
        length = MAX(text_decode_utf8(text.data + at, text.size - at, &c), 1);
        if (is_one_of(text.data[at], "\"\\"))
            buf_append_byte(out, '\\');
        text_append_printable(out, text.data + at, length);
    }
    buf_append_byte(out, '"');
}
