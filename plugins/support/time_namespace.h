// The kernel's own time stamps, as in perf and ftrace, ignore time namespaces.
#pragma once

#include <stdint.h>

// How many nanoseconds our "boottime" or "monotonic" clock is ahead of the kernel's. `root` is the host's.
int64_t time_namespace_offset(const char *root, const char *clock);
