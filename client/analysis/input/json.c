#include "client/analysis/input/json.h"

#include <ctype.h>

static bool fail(struct json *json, enum json_failure failure)
{
    if (!json->failure)
        json->failure = json->rest.size ? failure : JSON_RAN_OUT;
    return false;
}

uint8_t json_peek(struct json *json)
{
    for (; json->rest.size && !json->failure; scan_skip(&json->rest, 1)) {
        uint8_t byte = json->rest.data[0];
        if (byte != ' ' && byte != '\n' && byte != '\r' && byte != '\t')
            return byte;
    }
    return 0;
}

bool json_take(struct json *json, uint8_t byte)
{
    bool found = json_peek(json) == byte;
    scan_skip(&json->rest, found);
    return found;
}

// A string never runs over a line's end, so a lost quote costs one line.
static void pass_string(struct json *json)
{
    struct bytes rest = json->rest;
    size_t at = 1;
    while (at < rest.size && rest.data[at] != '"' && rest.data[at] != '\n' && rest.data[at])
        at += rest.data[at] == '\\' ? 2 : 1;
    scan_skip(&json->rest, MIN(at, rest.size));
    if (!scan_literal(&json->rest, "\""))
        fail(json, JSON_MALFORMED);
}

// Numbers and words. NaN and Infinity pass too, since Python writes them.
static void pass_word(struct json *json)
{
    const struct bytes rest = json->rest;
    size_t at = 0;
    while (at < rest.size &&
           (isalnum(rest.data[at]) || rest.data[at] == '.' || rest.data[at] == '-' || rest.data[at] == '+'))
        at++;
    scan_skip(&json->rest, at);
    if (!at || !json->rest.size)
        fail(json, JSON_MALFORMED);
}

struct bytes json_value(struct json *json)
{
    uint8_t first = json_peek(json);
    struct bytes start = json->rest;
    if (first == '"') {
        pass_string(json);
    } else if (first != '{' && first != '[') {
        pass_word(json);
    } else if (json->depth == JSON_MAX_DEPTH) {
        fail(json, JSON_TOO_DEEP);
    } else {
        json_take(json, first);
        json->depth++;
        for (struct bytes key; first == '{' ? json_next_member(json, &key) : json_next_element(json);)
            json_value(json);
        json->depth--;
    }
    return (struct bytes){ start.data, json->failure ? 0 : start.size - json->rest.size };
}

bool json_next_member(struct json *json, struct bytes *key)
{
    json_take(json, ',');
    if (json_take(json, '}'))
        return false;
    if (json_peek(json) != '"')
        return fail(json, JSON_MALFORMED);
    *key = json_value(json);
    return json_take(json, ':') || fail(json, JSON_MALFORMED);
}

bool json_next_element(struct json *json)
{
    json_take(json, ',');
    return !json_take(json, ']') && !json->failure;
}

static bool scan_code_unit(struct bytes *text, uint32_t *ret)
{
    struct bytes digits = { text->data, MIN(text->size, 4) };
    int64_t value;
    if (digits.size < 4 || !scan_integer(&digits, 16, &value) || digits.size || value < 0)
        return false;
    scan_skip(text, 4);
    *ret = (uint32_t)value;
    return true;
}

static void append_utf8(struct buf *out, uint32_t c)
{
    static const uint8_t leads[] = { 0, 0xc0, 0xe0, 0xf0 };
    int more = (c >= 0x80) + (c >= 0x800) + (c >= 0x10000);
    buf_append_byte(out, (uint8_t)(leads[more] | c >> 6 * more));
    while (more--)
        buf_append_byte(out, (uint8_t)(0x80 | (c >> 6 * more & 0x3f)));
}

static void append_escape(struct buf *out, struct bytes *text)
{
    static const char letters[] = "bfnrt", meanings[] = "\b\f\n\r\t";
    uint8_t letter = text->data[0];
    scan_skip(text, 1);
    uint32_t c, low;
    if (letter != 'u' || !scan_code_unit(text, &c)) {
        const char *known = memchr(letters, letter, strlen(letters));
        buf_append_byte(out, known ? (uint8_t)meanings[known - letters] : letter);
        return;
    }
    struct bytes rest = *text;
    if (c >> 10 == 0xd800 >> 10 && scan_literal(&rest, "\\u") && scan_code_unit(&rest, &low) &&
        low >> 10 == 0xdc00 >> 10) {
        c = 0x10000 + ((c & 0x3ff) << 10 | (low & 0x3ff));
        *text = rest;
    }
    append_utf8(out, c);
}

struct bytes json_unquote(struct bytes value, struct buf *scratch)
{
    if (value.size < 2 || value.data[0] != '"')
        return value;
    struct bytes text = { value.data + 1, value.size - 2 };
    if (!memchr(text.data, '\\', text.size))
        return text;
    buf_clear(scratch);
    while (text.size) {
        struct bytes plain = scan_field(&text, "\\");
        buf_append(scratch, plain.data, plain.size);
        if (text.size)
            append_escape(scratch, &text);
    }
    return buf_bytes(scratch);
}
