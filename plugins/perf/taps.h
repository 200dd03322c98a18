// The open perf events. Each CPU has one ring. A tap is the set of descriptors that feeds the rings from one place:
// from a thread and whatever it starts, on every CPU, or from everything that runs on one CPU.
#pragma once

#include "common/map.h"
#include "common/vec.h"
#include "plugins/perf/ring.h"
#include "plugins/perf/settings.h"

struct tap {
    uint32_t serial; // From 1.
    VEC(struct tap_outlet {
        int fd;
        uint64_t id;
        uint32_t event;
    }) outlets;
    bool is_spent; // Its threads have exited.
};

struct cpu_slot {
    uint32_t cpu, core_type;
    bool is_sampled; // Otherwise only its mappings and forks are wanted.
    int ring_fd;
    struct perf_ring ring;
    uint64_t next_time, last_time;            // Of its records.
    uint64_t throttled_since[MAX_EVENTS + 1]; // By event.

    // For taps_tend_cpu():
    struct tap tap;        // Empty while the CPU is offline.
    uint64_t alive_at;     // When that was last known to count,
    uint64_t time_enabled; // and for how long it had by then.
};

// What the kernel has counted beside the records.
struct tally {
    uint64_t lost; // Records that found their ring full, even those with no room to report it. 0 before Linux 6.0.
    // By event: how long it was wanted, and for how much of that it had one of the CPU's counters.
    uint64_t enabled[MAX_EVENTS + 1], running[MAX_EVENTS + 1];
};

struct taps {
    const struct perf_settings *settings;
    VEC(struct cpu_slot) cpus;
    VEC(struct tap) of_threads;
    struct map by_id; // A descriptor's id, to its tap's serial << 32 | its event's index.
    uint32_t last_serial;
    struct tally of_closed;
};

// Maps the rings; smaller ones, with a note, if the kernel will not lock as much.
struct sonde_error *taps_init(struct taps *taps, const struct sonde_host *host, const struct perf_settings *settings);
void taps_deinit(struct taps *taps);

// With `at_exec` it counts from the thread's next exec. A thread that has exited is no error.
// `process_fd` is its process's folder in /proc, which proves that the number still means that thread.
struct sonde_error *taps_open_thread(struct taps *taps, int process_fd, int32_t tid, bool at_exec);

// Opens an event that the settings do not have, under the index `event`: on a thread, or with -1 on every process.
// False, with errno, on failure.
bool taps_open_other(struct taps *taps, const struct perf_event_attr *attr, uint32_t event, int32_t tid);

// Closes the taps whose threads had all exited at the call before, so that their records have been read.
void taps_close_spent(struct taps *taps);

// Opens this CPU's tap on all processes, or opens it again after the CPU has been offline.
// `*gap_start` becomes the time since which it gave nothing, if it does again now; otherwise 0.
struct sonde_error *taps_tend_cpu(struct taps *taps, struct cpu_slot *slot, uint64_t now, uint64_t *gap_start);

// False for an id that is none of ours.
bool taps_identify(const struct taps *taps, uint64_t id, uint32_t *serial, uint32_t *event);

struct tally taps_tally(const struct taps *taps);

void taps_disable(struct taps *taps);
