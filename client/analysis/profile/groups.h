// What --by makes of a profile: each frame, or each thread, belongs to a group, and groups are what people see.
#pragma once

#include "client/analysis/profile/profile.h"

enum grouping {
    BY_FUNCTION,
    BY_LINE,
    BY_MODULE,
    BY_THREAD, // With these two, frames are grouped by function, and the task is the root of each path.
    BY_PROCESS,
};

struct group {
    const char *name; // Of the function, module, thread or process. Never NULL.
    row_id module;
    string_id file; // By line.
    uint32_t line;
    row_id task; // An itid or an ipid; NO_ROW for code.
};

VEC_TYPE(id_vec, uint32_t)

struct groups {
    const struct profile *profile;
    enum grouping by;
    VEC(struct group) all;
    struct id_vec path; // The result of the last groups_frames() or groups_path().

    struct id_vec of_frame; // Plus one.
    struct map of_key;
    bool failed; // Memory ran out, and ids mean nothing.
};

// Reads the request's --by.
struct sonde_error *groups_init(struct groups *groups, const struct profile *profile);
void groups_deinit(struct groups *groups);

static inline bool groups_are_tasks(const struct groups *groups)
{
    return groups->by == BY_THREAD || groups->by == BY_PROCESS;
}

uint32_t groups_of_frame(struct groups *groups, row_id frame);
uint32_t groups_of_task(struct groups *groups, row_id itid);

// A group that is neither code nor a task, such as "[self]". `name` must outlive the groups.
uint32_t groups_of_mark(struct groups *groups, const char *name);

// These set `path`, outermost first: to a stack's frames, and to an entry's groups.
void groups_frames(struct groups *groups, row_id stack);
void groups_path(struct groups *groups, const struct profile_entry *entry);

// The tid or pid of a group that is a task.
int64_t groups_task_number(const struct groups *groups, const struct group *group);

// One text that tells the group from the others: "parse", "parse (json.c:12)", "worker (tid 7)".
void groups_append_label(const struct groups *groups, uint32_t id, struct buf *out);

// An order that does not depend on the order of the input.
int groups_compare(const struct groups *groups, uint32_t a, uint32_t b);
