// What probe-plugin and watch-plugin have in common: they follow their targets as the sampler does, put perf events on
// the names that they find there, and turn those events' samples into timing records.
//
// All that they put into the kernel belongs to a descriptor, so nothing outlives the server.
#pragma once

#include "plugins/perf/follow.h"
#include "plugins/probe/gate.h"
#include "plugins/probe/search.h"
#include "plugins/support/timing_writer.h"

struct open_call {
    uint32_t site;
    uint64_t stack_pointer;
};

// A thread that has had an event.
struct lane {
    struct timing_thread thread;
    VEC(struct open_call) calls;
    uint64_t lost_at; // The overrun that it has been told of.
    bool has_exited;
};

struct hit {
    uint32_t event; // As given to observer_open().
    uint64_t time;
    struct process *process;
    struct lane *lane;
    struct record_sample sample;
};

// The first member of a plugin's state.
struct observer {
    // Set by the plugin.
    struct search search;
    struct perf_event_attr attr; // The fields of a sample. observer_init() begins it.
    struct sonde_error *(*take_hit)(struct observer *observer, const struct hit *hit);
    struct sonde_error *(*end_round)(struct observer *observer); // Optional: before lanes or ids may go.

    const struct sonde_host *host;
    Pb__PerfConfig config;
    struct perf_settings settings;
    struct taps taps;
    struct collector collector;
    struct follower follower;
    struct timing_writer writer;
    struct gate_ticket ticket;
    int32_t launched_pid; // Until its exec.
    int32_t gated_pid;
    struct map lanes; // By tid.
    VEC(struct pollfd) polled;
    uint64_t swept_at;
    bool has_cpu_events, has_noted_loss;
};

struct sonde_error *observer_init(struct observer *observer, const struct sonde_host *host);
void observer_deinit(struct observer *observer);

// On a thread, or with -1 on every process. False, with errno, on failure.
bool observer_open(struct observer *observer, const struct perf_event_attr *attr, uint32_t event, int32_t tid);

// NULL when memory runs out.
struct lane *observer_lane(struct observer *observer, int32_t pid, int32_t tid);

// The frame of an address in a process, or 0. Without `name` it has the one that its file gives it.
uint32_t observer_frame(struct observer *observer, struct process *process, uint64_t address, const char *name);

// A plugin's verbs.
int observer_start(void *state);
int observer_run(void *state);
int observer_flush(void *state);
