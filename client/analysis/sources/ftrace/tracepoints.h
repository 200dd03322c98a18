// Tracepoints that have no table of their own: a row of `tracepoint` each, with their fields as arguments.
#pragma once

#include "client/analysis/sources/ftrace/events.h"

struct tracepoints;

extern const struct module tracepoints_module;

// These take a TracepointDescription and a TracepointEvent, and give false if it is damaged.
bool tracepoints_describe(struct tracepoints *tracepoints, struct bytes encoded);
bool tracepoints_push(struct tracepoints *tracepoints, const struct kernel_event *event, struct bytes encoded);

// The same for a member of FtraceEvent that is in hiprofiler's schema.
bool tracepoints_push_member(struct tracepoints *tracepoints, const struct kernel_event *event, uint32_t number,
                             struct bytes encoded);
