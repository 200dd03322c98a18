// Kernel trace events. The binary decoder and the text reader both fill a `kernel_event` by its kind's fields and push
// it; it reaches the kind's handler in time order. A new event is a row in its group's table, and a handler.
#pragma once

#include "client/analysis/module.h"

enum {
    EVENT_MAX_FIELDS = 8
};

enum field_type {
    FIELD_INT,    // In text: decimal, or hexadecimal behind 0x.
    FIELD_HEX,    // In text: hexadecimal without 0x.
    FIELD_TEXT,   // The value is a string_id.
    FIELD_STATE,  // A task's state. The value is the string_id of its letters.
    FIELD_MARKER, // What a program wrote. It fills all values; see markers.h.
};

struct event_field {
    uint32_t number;   // In the event's message in ftrace.proto; 0 if only text has it.
    const char *label; // What stands in front of it in text; NULL if only protobuf has it.
    enum field_type type;
    bool optional; // In text.
};

struct kernel_event {
    int64_t ts;
    uint32_t cpu;
    bool in_interrupt; // Then the thread has nothing to do with it.
    int32_t tid, tgid; // Of the thread that was running; `tgid` is 0 if unknown.
    string_id comm;
    row_id itid;                      // The same thread, for the handler.
    int64_t values[EVENT_MAX_FIELDS]; // In the order of the kind's fields.
};

struct event_kind {
    const char *name;
    uint32_t number;                                               // In FtraceEvent; 0 if only text has it.
    void (*handle)(void *state, const struct kernel_event *event); // NULL: a row of `tracepoint`; in text, a count.
    struct event_field fields[EVENT_MAX_FIELDS];                   // In the order of the text.
};

// Events whose handlers get one module's state. Groups are listed in events.c.
struct event_group {
    const struct module *module;
    const struct event_kind *kinds; // Ends with a NULL name.
};

struct kernel_events;

// A kind, as one trace knows it.
struct event_route {
    struct sorter_sink sink;
    struct kernel_events *events;
    const struct event_kind *kind;
    void *state;
    unsigned field_count;
    row_id tally;
};

extern const struct module kernel_events_module;

// NULL for an unknown event.
struct event_route *kernel_events_by_number(struct kernel_events *events, uint32_t number);
struct event_route *kernel_events_by_name(struct kernel_events *events, struct bytes name);

void kernel_events_push(struct event_route *route, const struct kernel_event *event);

// Each event's `comm` is the name that its thread had at that moment, as in our own traces.
void kernel_events_trust_names(struct kernel_events *events);

// The thread that an event came from. Call it in time order.
row_id kernel_events_thread(struct kernel_events *events, int32_t tid, int32_t tgid, string_id comm);

// Counts an event that gives no row.
void kernel_events_count(struct kernel_events *events, string_id name, enum tally_type type);

// The letters of sched_switch's `prev_state`.
string_id kernel_events_state(struct kernel_events *events, uint64_t state);

// The kernel's functions, by their first address. 0 if there is none.
void kernel_events_add_symbol(struct kernel_events *events, uint64_t address, string_id name);
string_id kernel_events_symbol(const struct kernel_events *events, uint64_t address);
