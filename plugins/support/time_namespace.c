#include "plugins/support/time_namespace.h"

#include <limits.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/procfs.h"

int64_t time_namespace_offset(const char *root, const char *clock)
{
    char path[PATH_MAX], *rest;
    snprintf(path, sizeof path, "%s/proc/self/timens_offsets", root);
    SCOPED(buf) text = { 0 };
    const char *line = proc_read(AT_FDCWD, path, &text) ? strstr(buf_string(&text), clock) : NULL;
    if (!line)
        return 0;
    int64_t seconds = strtoll(line + strlen(clock), &rest, 10);
    return seconds * (int64_t)NS_PER_S + strtoll(rest, NULL, 10);
}
