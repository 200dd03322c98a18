#include "plugins/ftrace/markers.h"

#include <stdio.h>
#include <sys/file.h>

#include "common/procfs.h"
#include "plugins/ftrace/instance.h"
#include "plugins/ftrace/tracefs.h"

#define COPY_OPTION "options/copy_trace_marker"
#define NOT_RECORDED "trace markers are not recorded: this kernel keeps them in the top-level buffer, and "

bool markers_can_be_copied(int top_fd)
{
    return tracefs_has(top_fd, COPY_OPTION);
}

static bool has_other_tracer(int top_fd)
{
    return !tracefs_says(top_fd, "events/enable", "0") || !tracefs_says(top_fd, "current_tracer", "nop");
}

unsigned markers_init(struct markers *markers, const struct sonde_host *host, int top_fd)
{
    *markers = (struct markers){ MARKERS_COPIED, -1 };
    if (markers_can_be_copied(top_fd))
        return SWITCH_MARKERS;
    markers->way = MARKERS_UNREACHABLE;
    if (has_other_tracer(top_fd)) {
        host->note(host, NOT_RECORDED "another tracer is using that");
        return 0;
    }
    markers->claim_fd = tracefs_open_dir(top_fd, "per_cpu");
    if (flock(markers->claim_fd, LOCK_EX | LOCK_NB) < 0) {
        host->note(host, NOT_RECORDED "another session is reading that");
        return 0;
    }
    markers->way = MARKERS_TOP_LEVEL;
    return SWITCH_MARKERS | SWITCH_TRACING_ON;
}

void markers_deinit(struct markers *markers)
{
    close_fd(&markers->claim_fd);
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

static struct sonde_error *open_top(const struct sonde_host *host, int top_fd, struct kernel_ring *top)
{
    TRY(expand_buffer(top_fd));
    return kernel_ring_init(top, top_fd, host->root);
}

struct sonde_error *markers_start(const struct markers *markers, const struct sonde_host *host, int top_fd,
                                  int instance_fd, struct kernel_ring *top)
{
    if (markers->way == MARKERS_COPIED)
        return tracefs_write(instance_fd, COPY_OPTION, "1");
    AUTO(sonde_error) err = markers->way == MARKERS_TOP_LEVEL ? open_top(host, top_fd, top) : NULL;
    if (err) {
        host->note(host, NOT_RECORDED "%s", err->message);
        kernel_ring_deinit(top);
        top->drifts = false;
    }
    return NULL;
}
