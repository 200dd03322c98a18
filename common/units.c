#include "common/units.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/clock.h"

struct unit {
    const char *name;
    uint64_t scale;
};

struct quantity {
    const char *noun, *examples;
    int (*compare)(const char *, const char *);
    const struct unit *units; // Ends with a NULL name.
};

static const struct unit duration_units[] = {
    { "ns", 1 },
    { "us", NS_PER_US },
    { "ms", NS_PER_MS },
    { "s", NS_PER_S },
    { "m", 60 * NS_PER_S },
    { "min", 60 * NS_PER_S },
    { "h", 3600 * NS_PER_S },
    { "d", 86400 * NS_PER_S },
    { NULL, 0 },
};

static const struct quantity duration = { "duration", "250ms, 1.5s or 10m", strcmp, duration_units };

static const struct unit size_units[] = {
    { "B", 1 },           { "K", 1ULL << 10 },   { "KB", 1ULL << 10 },  { "KiB", 1ULL << 10 }, { "M", 1ULL << 20 },
    { "MB", 1ULL << 20 }, { "MiB", 1ULL << 20 }, { "G", 1ULL << 30 },   { "GB", 1ULL << 30 },  { "GiB", 1ULL << 30 },
    { "T", 1ULL << 40 },  { "TB", 1ULL << 40 },  { "TiB", 1ULL << 40 }, { NULL, 0 },
};

static const struct quantity size = { "size", "512B, 64K or 1.5G", strcasecmp, size_units };

struct sonde_error *units_parse_count(const char *text, uint64_t min, uint64_t max, uint64_t *ret)
{
    char *end;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (!isdigit((uint8_t)text[0]) || *end || errno || value < min || value > max)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "'%s' is not a whole number from %" PRIu64 " to %" PRIu64,
                                  text, min, max);
    *ret = value;
    return NULL;
}

// In integers, so that "1.000000001s" keeps its last nanosecond.
static bool scale_decimal(const char *digits, const char *end, uint64_t scale, uint64_t *ret)
{
    uint64_t whole = 0, fraction = 0;
    for (; digits < end && *digits != '.'; digits++)
        if (__builtin_mul_overflow(whole, 10, &whole) || __builtin_add_overflow(whole, *digits - '0', &whole))
            return false;
    while (--end > digits)
        fraction = (fraction + (uint64_t)(*end - '0') * scale) / 10;
    return !__builtin_mul_overflow(whole, scale, ret) && !__builtin_add_overflow(*ret, fraction, ret) &&
           *ret <= INT64_MAX;
}

static struct sonde_error *parse_quantity(const struct quantity *quantity, const char *text, uint64_t *ret)
{
    if (strcmp(text, "0") == 0) {
        *ret = 0;
        return NULL;
    }
    const char *end = text + strspn(text, "0123456789");
    if (*end == '.' && isdigit((uint8_t)end[1]))
        end += 1 + strspn(end + 1, "0123456789");
    const char *name = end + strspn(end, " ");
    for (const struct unit *unit = quantity->units; end > text && unit->name; unit++) {
        if (quantity->compare(name, unit->name) != 0)
            continue;
        if (!scale_decimal(text, end, unit->scale, ret))
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "the %s '%s' is too large", quantity->noun, text);
        return NULL;
    }
    return sonde_error_create(SONDE_INVALID_ARGUMENT, "'%s' is not a %s; give a number and a unit, such as %s", text,
                              quantity->noun, quantity->examples);
}

struct sonde_error *units_parse_duration(const char *text, uint64_t *ret_ns)
{
    return parse_quantity(&duration, text, ret_ns);
}

struct sonde_error *units_parse_size(const char *text, uint64_t *ret_bytes)
{
    return parse_quantity(&size, text, ret_bytes);
}

// Three significant digits, in the first of `names` that keeps the number under 1000.
static struct units_text scaled(uint64_t amount, double step, const char *const *names, size_t name_count)
{
    double value = (double)amount;
    size_t unit = 0;
    for (; value >= 999.5 && unit + 1 < name_count; unit++)
        value /= step;
    struct units_text out;
    snprintf(out.text, sizeof out.text, "%.*f %s",
             !unit || value >= 99.95 ? 0
             : value >= 9.995        ? 1
                                     : 2,
             value, names[unit]);
    return out;
}

struct units_text units_duration(uint64_t ns)
{
    static const char *const names[] = { "ns", "us", "ms", "s" };
    uint64_t seconds = ns / NS_PER_S;
    if (seconds < 60)
        return scaled(ns, 1000, names, COUNT_OF(names));
    struct units_text out;
    if (seconds < 3600)
        snprintf(out.text, sizeof out.text, "%" PRIu64 "m %02" PRIu64 "s", seconds / 60, seconds % 60);
    else
        snprintf(out.text, sizeof out.text, "%" PRIu64 "h %02" PRIu64 "m", seconds / 3600, seconds / 60 % 60);
    return out;
}

struct units_text units_size(uint64_t bytes)
{
    static const char *const names[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
    return scaled(bytes, 1024, names, COUNT_OF(names));
}

struct units_text units_count(uint64_t count)
{
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%" PRIu64, count);
    struct units_text out = { 0 };
    for (int from = 0, to = 0; from < length; from++) {
        if (from && (length - from) % 3 == 0)
            out.text[to++] = ',';
        out.text[to++] = digits[from];
    }
    return out;
}
