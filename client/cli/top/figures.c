#include "client/cli/top/figures.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "common/clock.h"

struct units_text figure_printf(const char *format, ...)
{
    struct units_text out;
    va_list args;
    va_start(args, format);
    vsnprintf(out.text, sizeof out.text, format, args);
    va_end(args);
    return out;
}

struct units_text figure_size(double bytes)
{
    if (isnan(bytes))
        return figure_printf("-");
    if (bytes < 0.5)
        return figure_printf("0");
    const char *unit = "BKMGTPE";
    for (; bytes >= 999.5 && unit[1]; unit++)
        bytes /= 1024;
    return figure_printf("%.*f%c", *unit != 'B' && bytes < 99.95, bytes, *unit);
}

struct units_text figure_percent(double percent)
{
    return isnan(percent) ? figure_printf("-") : figure_printf("%.*f", percent < 999.95, percent);
}

struct units_text figure_cpu_time(uint64_t ms)
{
    uint64_t minutes = ms / 60000;
    if (minutes < 60)
        return figure_printf("%" PRIu64 ":%02" PRIu64 ".%02" PRIu64, minutes, ms / 1000 % 60, ms / 10 % 100);
    return figure_printf("%" PRIu64 "h%02" PRIu64 "m", minutes / 60, minutes % 60);
}

struct units_text figure_uptime(uint64_t ns)
{
    uint64_t hours = ns / NS_PER_S / 3600;
    return hours < 48 ? units_duration(ns) : figure_printf("%" PRIu64 "d %" PRIu64 "h", hours / 24, hours % 24);
}
