// The kernel's records, taken apart. A record starts on a multiple of eight bytes, and the results point into it.
#pragma once

#include <linux/perf_event.h>

#include "common/base.h"

// What every record has.
struct record_origin {
    uint32_t type;
    uint16_t misc;
    int32_t pid, tid;
    uint64_t time;
    uint64_t id;       // Of the descriptor that it came through.
    struct bytes body; // The rest.
};

bool record_open(struct bytes record, struct record_origin *ret);

struct record_sample {
    uint64_t ip, period;
    bool in_kernel;
    const uint64_t *kernel_chain, *user_chain; // Innermost first, without the markers between them.
    size_t kernel_depth, user_depth;
    const struct perf_branch_entry *branches;
    size_t branch_count;
    uint64_t abi; // PERF_SAMPLE_REGS_ABI_NONE if there are no user registers.
    const void *registers;
    struct bytes stack;
};

bool record_read_sample(const struct record_origin *origin, const struct perf_event_attr *attr,
                        struct record_sample *ret);

// The fixed start of other bodies.
struct record_mmap2 {
    int32_t pid, tid;
    uint64_t start, size, offset;
    uint32_t major, minor;
    uint64_t inode, generation;
    uint32_t protection, flags;
};

struct record_comm {
    int32_t pid, tid;
};

struct record_task {
    int32_t pid, parent_pid, tid, parent_tid;
};

struct record_lost {
    uint64_t id, count;
};

// The body as one of those, or NULL if it is too short. With `text`, a terminated string must follow.
const void *record_body(const struct record_origin *origin, size_t size, const char **text);
