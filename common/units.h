// Numbers, durations and sizes as people type and read them.
#pragma once

#include "common/error.h"

// A whole decimal number from `min` to `max`.
struct sonde_error *units_parse_count(const char *text, uint64_t min, uint64_t max, uint64_t *ret);

// "250ms", "1.5s", "10m": a unit out of ns, us, ms, s, m, h and d is required, except for 0.
struct sonde_error *units_parse_duration(const char *text, uint64_t *ret_ns);

// "64K", "1.5MiB", "512B": powers of 1024. A unit is required, except for 0.
struct sonde_error *units_parse_size(const char *text, uint64_t *ret_bytes);

// Returned by value, so that it fits in an argument list: `printf("%s", units_size(n).text)`.
struct units_text {
    char text[32];
};

struct units_text units_duration(uint64_t ns); // "1.25 ms", "3m 07s"
struct units_text units_size(uint64_t bytes);  // "1.25 MiB"
struct units_text units_count(uint64_t count); // "1,250,000"
