// One tracefs ring buffer: a lane of pages for each CPU, their counters, and where its clock stands on the timeline.
#pragma once

#include "common/error.h"
#include "common/vec.h"
#include "plugins/ftrace/page.h"
#include "proto/ftrace.pb-c.h"

struct lane {
    struct kernel_ring *ring;
    uint32_t cpu;
    int fd;       // Its trace_pipe_raw.
    int inbox_fd; // Unless it is -1, pages reach us through this file; see spool.h.
    uint8_t *memory;
    struct page page;
    bool has_event; // `page.event` waits to be taken,
    uint64_t time;  // and this is its BOOTTIME.
    bool absent;    // The CPU has not been online yet, so the kernel has no pages for it.

    uint64_t lost;                 // Before the waiting event. For the caller to take.
    uint64_t damaged_pages;        // The same.
    uint64_t known_overruns, read; // The kernel's counters, as far as we have accounted for them.
};

// It must not move once it is open. Zero is valid for kernel_ring_deinit().
struct kernel_ring {
    int dir_fd; // The caller's.
    struct page_layout layout;
    VEC(struct lane) lanes;
    bool drifts;    // Its clock is not BOOTTIME, so `offset` has to be measured.
    int64_t offset; // From its clock to our BOOTTIME.
};

// `root` is the host's.
struct sonde_error *kernel_ring_init(struct kernel_ring *ring, int dir_fd, const char *root);
void kernel_ring_deinit(struct kernel_ring *ring);

// Measures the offset anew, if it drifts. False if the clock does not count nanoseconds.
bool kernel_ring_follow_clock(struct kernel_ring *ring);

// Takes a page from the kernel, like read().
ssize_t lane_read_pipe(struct lane *lane, uint8_t *into);

// Makes the lane's next event wait, unless one does. False if there is none for now.
bool lane_fill(struct lane *lane);

// Adds to `lost` what the kernel's counters show beyond that. False if they cannot be read.
bool lane_count_overruns(struct lane *lane);

bool lane_read_stats(const struct lane *lane, Pb__PerCpuStatsMsg *ret);
