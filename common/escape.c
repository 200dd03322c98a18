#include "common/escape.h"

#include <stdio.h>

#include "common/text.h"

static bool is_one_of(uint8_t byte, const char *set)
{
    return byte && strchr(set, byte);
}

void csv_append_text(struct buf *out, struct bytes text)
{
    bool quoted = !text.size || text.data[0] == ' ' || text.data[text.size - 1] == ' ';
    for (size_t i = 0; i < text.size && !quoted; i++)
        quoted = text.data[i] == '"' || text.data[i] == ',' || text.data[i] == ';' || text.data[i] == '\n';
    if (quoted)
        buf_append_byte(out, '"');
    if (text.size && is_one_of(text.data[0], "=+-@"))
        buf_append_byte(out, '\'');
    for (size_t at = 0, end; at < text.size; at = end + 1) {
        for (end = at; end < text.size && text.data[end] != '"' && text.data[end] != '\n';)
            end++;
        text_append_printable(out, text.data + at, end - at);
        if (end < text.size)
            buf_append_string(out, text.data[end] == '"' ? "\"\"" : "\n");
    }
    if (quoted)
        buf_append_byte(out, '"');
}

static bool is_plain_json(uint8_t byte)
{
    return byte >= 0x20 && byte < 0x7f && byte != '"' && byte != '\\' && byte != '<';
}

// Gives the number of bytes that it took.
static size_t append_json_character(struct buf *out, const uint8_t *text, size_t size)
{
    uint32_t c = 0;
    size_t length = text_decode_utf8(text, size, &c);
    if (!length)
        buf_printf(out, "\\\\x%02x", *text);
    else if (c == '"' || c == '\\' || c == '\n')
        buf_printf(out, "\\%c", c == '\n' ? 'n' : (char)c);
    else if (c == '<' && (size < 2 || !is_one_of(text[1], "/!sS")))
        buf_append_byte(out, '<');
    else if (c < 0xa0 || (c >= 0x2028 && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069))
        buf_printf(out, "\\u%04x", (unsigned)c);
    else
        buf_append(out, text, length);
    return MAX(length, 1);
}

void json_append_text(struct buf *out, struct bytes text)
{
    buf_append_byte(out, '"');
    for (size_t at = 0, end; at < text.size; at = end) {
        for (end = at; end < text.size && is_plain_json(text.data[end]);)
            end++;
        buf_append(out, text.data + at, end - at);
        if (end < text.size)
            end += append_json_character(out, text.data + end, text.size - end);
    }
    buf_append_byte(out, '"');
}

void xml_append_printable(struct buf *out, struct bytes text, size_t most_characters)
{
    uint32_t code;
    for (size_t size; text.size && most_characters--; text.data += size, text.size -= size) {
        size = MAX(text_decode_utf8(text.data, text.size, &code), 1);
        if (size == 1 && strchr("<>&\"'", *text.data))
            buf_printf(out, "&#%d;", *text.data);
        else if (size > 1 && (code == 0xfffe || code == 0xffff))
            buf_append_byte(out, '?');
        else
            buf_append(out, text.data, size);
    }
}

void xml_append_text(struct buf *out, const char *text)
{
    SCOPED(buf) printable = { 0 };
    text_append_printable(&printable, text, strlen(text));
    xml_append_printable(out, buf_bytes(&printable), SIZE_MAX);
}

void number_append_int(struct buf *out, int64_t value)
{
    char digits[20], *first = digits + sizeof digits;
    uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
    do
        *--first = (char)('0' + rest % 10);
    while (rest /= 10);
    if (value < 0)
        *--first = '-';
    buf_append(out, first, (size_t)(digits + sizeof digits - first));
}

void number_append_real(struct buf *out, double value)
{
    char text[32];
    snprintf(text, sizeof text, "%.15g", value);
    if (strtod(text, NULL) != value)
        snprintf(text, sizeof text, "%.17g", value);
    buf_append_string(out, text);
    if (!strpbrk(text, ".en"))
        buf_append_string(out, ".0");
}
