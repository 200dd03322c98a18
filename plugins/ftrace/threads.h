// The name and process of each thread, as they were at the event in hand. /proc tells how things stood at the start,
// and the kernel's own events keep that up to date, so a thread that is long gone when we read its events has them too.
#pragma once

#include "common/map.h"
#include "common/vec.h"
#include "plugins/ftrace/plan.h"

struct thread {
    int32_t tid, tgid; // `tgid` is 0 if unknown.
    uint32_t comm_size;
    char comm[16]; // Valid UTF-8, terminated, and never empty.
    bool reported; // An event of it went out.
    bool is_gone;  // The last sweep did not find it in /proc.
};

struct thread_set {
    struct map by_tid;
    VEC(struct thread) threads;
};

// Memory is bounded: when `recent` is full it replaces `older`, from where threads that are still active come back.
struct threads {
    int proc_fd; // -1 if /proc does not use the kernel's ids.
    struct thread_set recent, older;
    size_t count_after_sweep;
};

void threads_deinit(struct threads *threads);

// Reads every thread in /proc. False when memory runs out.
bool threads_scan(struct threads *threads);

// Learns what the event tells, and gives the thread that caused it: valid until the next call, NULL without memory.
struct thread *threads_follow(struct threads *threads, const struct plans *plans, const struct plan *plan,
                              struct bytes event);

// Forgets threads that have exited, once enough new ones have come. One goes at the second sweep that misses it, so
// follow all events up to the present between two calls.
void threads_sweep(struct threads *threads);

// Appends a CommDictMsg for the process of each thread that was reported.
void threads_put_processes(const struct threads *threads, struct buf *out);
