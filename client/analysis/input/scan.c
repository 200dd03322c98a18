#include "client/analysis/input/scan.h"

#include <math.h>

bool scan_until(struct bytes *text, const char *delimiter, struct bytes *before)
{
    size_t size = strlen(delimiter);
    const uint8_t *found = text->size ? memmem(text->data, text->size, delimiter, size) : NULL;
    if (!found)
        return false;
    *before = (struct bytes){ text->data, (size_t)(found - text->data) };
    scan_skip(text, before->size + size);
    return true;
}

struct bytes scan_field(struct bytes *text, const char *delimiter)
{
    struct bytes field = *text;
    if (!scan_until(text, delimiter, &field))
        scan_skip(text, text->size);
    return field;
}

static unsigned digit_value(uint8_t c)
{
    return c >= '0' && c <= '9' ? c - '0' : (c | 0x20) >= 'a' && (c | 0x20) <= 'f' ? (c | 0x20) - 'a' + 10 : UINT8_MAX;
}

static struct bytes take_digits(struct bytes *text, unsigned base)
{
    struct bytes digits = { text->data, 0 };
    while (digits.size < text->size && digit_value(text->data[digits.size]) < base)
        digits.size++;
    scan_skip(text, digits.size);
    return digits;
}

bool scan_integer(struct bytes *text, unsigned base, int64_t *ret)
{
    struct bytes rest = *text;
    bool negative = scan_literal(&rest, "-");
    if (scan_literal(&rest, "0x"))
        base = 16;
    struct bytes digits = take_digits(&rest, base);
    uint64_t value = 0;
    for (size_t i = 0; i < digits.size; i++)
        if (__builtin_mul_overflow(value, base, &value) ||
            __builtin_add_overflow(value, digit_value(digits.data[i]), &value))
            return false;
    if (!digits.size)
        return false;
    *ret = (int64_t)(negative ? -value : value);
    *text = rest;
    return true;
}

bool scan_scaled(struct bytes *text, int power, int64_t *ret)
{
    enum {
        LARGEST_EXPONENT = 400
    };
    struct bytes rest = *text;
    bool negative = scan_literal(&rest, "-");
    struct bytes whole = take_digits(&rest, 10),
                 fraction = scan_literal(&rest, ".") ? take_digits(&rest, 10) : (struct bytes){ 0 };
    int64_t exponent = 0, value = 0;
    if (scan_literal(&rest, "e") || scan_literal(&rest, "E")) {
        scan_literal(&rest, "+");
        if (!scan_integer(&rest, 10, &exponent) || exponent < -LARGEST_EXPONENT || exponent > LARGEST_EXPONENT)
            return false;
    }
    // The digit behind the last one that counts rounds the result.
    int64_t places = (int64_t)whole.size + exponent + power;
    for (int64_t place = 0; place <= places; place++) {
        size_t at = (size_t)place;
        int digit = at < whole.size                   ? whole.data[at] - '0'
                    : at - whole.size < fraction.size ? fraction.data[at - whole.size] - '0'
                                                      : 0;
        if ((place < places && __builtin_mul_overflow(value, 10, &value)) ||
            __builtin_add_overflow(value, place < places ? digit : digit >= 5, &value))
            return false;
    }
    if (!whole.size && !fraction.size)
        return false;
    *ret = negative ? -value : value;
    *text = rest;
    return true;
}

static bool is_blank(uint8_t c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

struct bytes bytes_trimmed(struct bytes text)
{
    while (text.size && is_blank(text.data[text.size - 1]))
        text.size--;
    while (text.size && is_blank(text.data[0]))
        scan_skip(&text, 1);
    return text;
}

bool bytes_to_real(struct bytes text, double *ret)
{
    char copy[64], *end;
    if (!text.size || text.size >= sizeof copy)
        return false;
    *(char *)mempcpy(copy, text.data, text.size) = '\0';
    *ret = strtod(copy, &end);
    return end == copy + text.size && isfinite(*ret);
}
