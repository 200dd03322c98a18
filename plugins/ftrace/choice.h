// Which tracepoints a config asks for: its names, wildcards, filters and categories, against what this kernel has.
#pragma once

#include <sonde/plugin.h>

#include "common/buf.h"
#include "common/error.h"
#include "common/vec.h"
#include "proto/ftrace.pb-c.h"

struct tracepoint {
    const char *path;  // "group/name"
    bool wanted;       // By the client.
    bool names_thread; // We need it to know each thread's name and process, wanted or not.
    struct buf filter; // In the kernel's syntax.
};

struct choice {
    struct buf names;
    VEC(struct tracepoint) tracepoints; // All of this kernel's.
    bool has_syscalls_by_category;      // And not by name, which asks for those of every process.
};

// What the kernel lacks is a note; if nothing is left, an error.
struct sonde_error *choice_init(struct choice *choice, const struct sonde_host *host, int top_fd,
                                const Pb__TracePluginConfig *config);
void choice_deinit(struct choice *choice);

// Hands the filters to an instance, so that the kernel checks them.
struct sonde_error *choice_set_filters(struct choice *choice, int instance_fd);

// One tracepoint that the kernel refuses is a note, unless it was the only one.
struct sonde_error *choice_enable(const struct choice *choice, const struct sonde_host *host, int instance_fd);

// Markers are always recorded, and have no switch in events/.
#define MARKER_EVENT "ftrace/print"
