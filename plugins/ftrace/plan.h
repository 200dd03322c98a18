// How to read each kind of event, compiled once from the device's format files.
#pragma once

#include "common/buf.h"
#include "common/error.h"
#include "common/vec.h"
#include "plugins/ftrace/number.h"
#include "plugins/ftrace/page.h"

enum field_shape {
    SHAPE_NUMBER,
    SHAPE_TEXT,
    SHAPE_ARRAY, // Of numbers.
    SHAPE_BYTES,
};

enum field_place {
    PLACE_FIXED,
    PLACE_TAIL,     // From its offset to the event's end.
    PLACE_LOCATED,  // __data_loc: a word at its offset holds a size, and an offset in the event.
    PLACE_RELATIVE, // __rel_loc: the same, counted from behind that word.
};

struct field {
    uint32_t offset, size, element_size;
    enum field_shape shape;
    enum field_place place;
    bool is_signed;
    bool is_address; // It may point at a kernel function.
    uint32_t number; // In hiprofiler's message; 0 in the generic form.
};

// What an event tells about threads.
enum plan_role {
    ROLE_NONE,
    ROLE_SWITCH,
    ROLE_BIRTH,
    ROLE_RENAME,
    ROLE_MARKER,
    ROLE_SYSCALL,
};

struct plan {
    uint32_t id;
    uint32_t number; // Of its member in FtraceEvent.
    uint32_t least_size;
    bool wanted, has_address;
    VEC(struct field) fields;

    enum plan_role role;
    struct field pid, comm, clone_flags; // For the role. One that this kernel lacks has the size 0.
    uint32_t caller_name;                // The member that gets the name of the event's address, or 0.
};

struct plans {
    struct field type, flags, preempt_count, pid; // The common fields.
    uint32_t common_size;
    VEC(struct plan *) by_id;
    struct buf descriptions; // A TracePluginResult that describes the generic events and names the system calls.
};

struct sonde_error *plan_page_layout(int dir_fd, struct page_layout *ret);

// Compiles events/PATH/format.
struct sonde_error *plans_add(struct plans *plans, int dir_fd, const struct page_layout *layout, const char *path,
                              bool wanted);
void plans_deinit(struct plans *plans);

// `event` must have its plan's least size.
static inline uint64_t field_number(const struct field *field, struct bytes event)
{
    return field->size ? number_load(event.data + field->offset, field->size, field->is_signed) : 0;
}

// Cut at the event's end, and text at its first NUL.
struct bytes field_bytes(const struct field *field, struct bytes event);

// NULL for an event that is unknown or too short.
static inline const struct plan *plans_find(const struct plans *plans, struct bytes event)
{
    uint64_t id = event.size >= plans->common_size ? field_number(&plans->type, event) : UINT64_MAX;
    const struct plan *plan = id < plans->by_id.count ? plans->by_id.items[id] : NULL;
    return plan && event.size >= plan->least_size ? plan : NULL;
}
