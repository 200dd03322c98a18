// Processes or threads, with their rates between the latest two samples. Zero is a valid empty set.
#pragma once

#include <math.h>

#include "common/buf.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/map.h"
#include "common/vec.h"

// Ids are reused, so the start belongs to the identity.
struct task_key {
    int32_t id;
    uint64_t start_time;
};

struct task {
    struct task_key key;
    char name[256]; // Untrusted.
    char state;
    uint32_t uid, threads;
    uint64_t resident_bytes, cpu_ms;
    bool has_io;
    uint64_t read_bytes, written_bytes;

    // Set by tasks_add(). NAN is unknown.
    double cpu; // Percent of one core.
    double read_rate, write_rate;
};

VEC_TYPE(task_vec, struct task)

struct tasks {
    struct task_vec now, before;
    struct map before_index; // From an id.
    uint64_t time, time_before;
};

void tasks_deinit(struct tasks *tasks);

// Begins the next sample, taken at that BOOTTIME.
struct sonde_error *tasks_begin(struct tasks *tasks, uint64_t time);
struct sonde_error *tasks_add(struct tasks *tasks, struct task task);

// A start time of 0 matches any. NULL if it is not in the latest sample.
const struct task *tasks_find(const struct tasks *tasks, struct task_key key);

static inline bool task_is(const struct task *task, struct task_key key)
{
    return task->key.id == key.id && (!key.start_time || task->key.start_time == key.start_time);
}

// Per second. Unknown without an earlier sample, and for a total that has fallen.
static inline double rate_between(uint64_t before, uint64_t now, uint64_t time_before, uint64_t time)
{
    if (!time_before || time <= time_before || now < before)
        return NAN;
    return (double)(now - before) * (double)NS_PER_S / (double)(time - time_before);
}
