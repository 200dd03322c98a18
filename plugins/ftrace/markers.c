#include "plugins/ftrace/markers.h"

#include <stdio.h>

#include "common/procfs.h"
#include "plugins/ftrace/instance.h"
#include "plugins/support/tracefs.h"

#define COPY_OPTION "options/copy_trace_marker"
#define NOT_RECORDED "trace markers are not recorded: this kernel keeps them in the top-level buffer, and "

enum marker_way markers_find_way(const struct sonde_host *host, int top_fd)
{
    if (tracefs_has(top_fd, COPY_OPTION))
        return MARKERS_COPIED;
    if (tracefs_says(top_fd, "events/enable", "0") && tracefs_says(top_fd, "current_tracer", "nop"))
        return MARKERS_TOP_LEVEL;
    host->note(host, NOT_RECORDED "another tracer is using that; stop it, or use Linux 6.17 or later");
    return MARKERS_UNREACHABLE;
}

unsigned markers_switches(enum marker_way way)
{
    return way == MARKERS_COPIED ? SWITCH_MARKERS : way == MARKERS_TOP_LEVEL ? SWITCH_MARKERS | SWITCH_TRACING_ON : 0;
}

// Until its first use the buffer has two pages a CPU, and reads "7 (expanded: 1408)". This is that first use.
static struct sonde_error *expand_buffer(int top_fd)
{
    static const char label[] = "expanded: ";
    SCOPED(buf) text = { 0 };
    const char *found = proc_read(top_fd, "buffer_size_kb", &text) ? strstr(buf_string(&text), label) : NULL;
    if (!found)
        return NULL;
    char size[24];
    snprintf(size, sizeof size, "%lu", strtoul(found + strlen(label), NULL, 10));
    return tracefs_write(top_fd, "buffer_size_kb", size);
}

static struct sonde_error *open_top(int top_fd, struct drain *drain)
{
    const char *root = drain->output.host->root;
    TRY(expand_buffer(top_fd));
    TRY(kernel_ring_init(&drain->top, top_fd, root));
    return spool_join(&drain->spool, &drain->top, root);
}

struct sonde_error *markers_start(enum marker_way way, int top_fd, struct drain *drain)
{
    if (way == MARKERS_COPIED)
        return tracefs_write(drain->own.dir_fd, COPY_OPTION, "1");
    AUTO(sonde_error) err = way == MARKERS_TOP_LEVEL ? open_top(top_fd, drain) : NULL;
    if (err) {
        drain->output.host->note(drain->output.host, NOT_RECORDED "%s", err->message);
        kernel_ring_deinit(&drain->top);
    }
    return NULL;
}
