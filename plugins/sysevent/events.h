// The kinds of system events, the choice among them, and their JSON.
#pragma once

#include "plugins/support/line_batch.h"

enum domain {
    DOMAIN_PROCESS,
    DOMAIN_MEMORY,
    DOMAIN_KERNEL,
    DOMAIN_DEVICE,
    DOMAIN_COUNT
};

enum event_kind {
    PROCESS_START,
    PROCESS_EXEC,
    PROCESS_EXIT,
    PROCESS_CRASH,
    OOM_KILL,
    KERNEL_WARNING,
    KERNEL_ERROR,
    DEVICE_ADD,
    DEVICE_REMOVE,
    DEVICE_CHANGE,
    EVENT_KIND_COUNT
};

struct events {
    struct line_batch batch;
    uint32_t wanted; // A bit for each kind.
    bool is_chosen;  // The config names domains or events.
    struct line_gate gates[EVENT_KIND_COUNT];
    size_t line, context; // Where the present event began.
    struct buf scratch;
};

// Both are names with commas between them, in any case. Empty means all.
struct sonde_error *events_choose(struct events *events, const char *domains, const char *names);
void events_deinit(struct events *events);

bool events_want(const struct events *events, enum domain domain);

// False if it is not wanted, or one too many. Otherwise add its values and end it, with a summary for people.
bool event_begin(struct events *events, enum event_kind kind, uint64_t time);
void event_number(struct events *events, const char *key, int64_t value);
void event_text(struct events *events, const char *key, const char *value); // Left out if NULL or empty.
void event_end(struct events *events, const char *format, ...) PRINTF_LIKE(2);
