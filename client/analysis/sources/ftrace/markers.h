// What programs write to trace_marker: B|pid|name, E, S|pid|name|cookie, F, C|pid|name|value, G and H.
#pragma once

#include "client/analysis/sources/ftrace/events.h"

// Fills the event's values. False for other text and for a malformed marker, which are counted.
bool marker_parse(struct trace *trace, struct event_route *route, struct bytes text, struct kernel_event *event);
