// Figures for narrow columns. One that is not known is "-".
#pragma once

#include "common/units.h"

struct units_text figure_printf(const char *format, ...) PRINTF_LIKE(1);
struct units_text figure_size(double bytes);      // "0", "512B", "1.5K", "120M": at most 5 characters.
struct units_text figure_percent(double percent); // "12.5", without the sign.
struct units_text figure_cpu_time(uint64_t ms);   // "3:07.25", "12h05m"
struct units_text figure_uptime(uint64_t ns);     // "3h 07m", "12d 5h"
