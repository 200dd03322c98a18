// Events of Chrome's trace-event format, as slices, counters and names. input/chrome_json.c finds them in a file.
#pragma once

#include "client/analysis/input/json.h"
#include "client/analysis/module.h"

// An event's members, as JSON text. `depth` and `cookie` are what our own export adds.
struct chrome_fields {
    struct bytes name, ph, ts, dur, pid, tid, cat, args, id, id2, depth, cookie;
    size_t count;
};

struct chrome;
extern const struct module chrome_module;

void chrome_parse_event(struct json *json, struct chrome_fields *fields);
void chrome_add_event(struct chrome *chrome, const struct chrome_fields *fields);
void chrome_count_bytes(struct chrome *chrome, uint64_t bytes);
