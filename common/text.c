#include "common/text.h"

#include <ctype.h>

size_t text_decode_utf8(const uint8_t *text, size_t size, uint32_t *code_point)
{
    static const uint32_t smallest[] = { 0, 0, 0x80, 0x800, 0x10000 };
    if (!size)
        return 0;
    if (text[0] < 0x80) {
        *code_point = text[0];
        return 1;
    }
    size_t length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
    if (text[0] < 0xc0 || text[0] > 0xf4 || length > size)
        return 0;
    uint32_t value = text[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        value = value << 6 | (text[i] & 0x3fU);
    }
    if (value < smallest[length] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
        return 0;
    *code_point = value;
    return length;
}

void text_repair_utf8(char *text, size_t size)
{
    uint32_t code_point;
    for (size_t at = 0; at < size;) {
        size_t length = text_decode_utf8((uint8_t *)text + at, size - at, &code_point);
        if (length)
            at += length;
        else
            text[at++] = '?';
    }
}

// C0 and C1 controls, and the marks that reorder the text around them.
static bool steers_terminal(uint32_t c)
{
    return c < 0x20 || (c >= 0x7f && c < 0xa0) || (c >= 0x202a && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
}

void text_append_printable(struct buf *out, const void *text, size_t size)
{
    const uint8_t *bytes = text;
    for (size_t at = 0; at < size;) {
        uint32_t c = 0;
        size_t length = text_decode_utf8(bytes + at, size - at, &c);
        if (!length)
            buf_printf(out, "\\x%02x", bytes[at++]);
        else if (c == '\n' || c == '\r' || c == '\t')
            buf_append_string(out, c == '\n' ? "\\n" : c == '\r' ? "\\r" : "\\t");
        else if (steers_terminal(c))
            buf_printf(out, c < 0x80 ? "\\x%02x" : "\\u%04x", (unsigned)c);
        else
            buf_append(out, bytes + at, length);
        at += length;
    }
}

enum {
    LONGEST_COMPARED = 96
};

static size_t edit_distance(const char *a, const char *b)
{
    size_t a_size = strnlen(a, LONGEST_COMPARED), b_size = strnlen(b, LONGEST_COMPARED);
    size_t row[LONGEST_COMPARED + 1];
    for (size_t j = 0; j <= b_size; j++)
        row[j] = j;
    for (size_t i = 1; i <= a_size; i++) {
        size_t diagonal = row[0];
        row[0] = i;
        for (size_t j = 1; j <= b_size; j++) {
            size_t replaced = diagonal + (tolower((uint8_t)a[i - 1]) != tolower((uint8_t)b[j - 1]));
            diagonal = row[j];
            row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[b_size];
}

void nearest_offer(struct nearest *nearest, const char *candidate)
{
    size_t distance = edit_distance(nearest->wanted, candidate);
    // "cpu" for "cpu-plugin" is an abbreviation, however many letters it lacks.
    if (strlen(nearest->wanted) >= 3 && strcasestr(candidate, nearest->wanted))
        distance = MIN(distance, 2);
    if (!nearest->best || distance < nearest->distance) {
        nearest->best = candidate;
        nearest->distance = distance;
    }
}

bool nearest_is_close(const struct nearest *nearest)
{
    return nearest->best && nearest->distance <= MAX(2, strlen(nearest->wanted) / 3);
}

bool text_is_utf8(const char *string)
{
    uint32_t code_point;
    size_t left = strlen(string);
    for (size_t length; (length = text_decode_utf8((const uint8_t *)string, left, &code_point)); left -= length)
        string += length;
    return !left;
}

void text_append_hex(struct buf *out, struct bytes bytes)
{
    for (size_t i = 0; i < bytes.size; i++)
        buf_printf(out, "%02x", bytes.data[i]);
}
