// Shared by source.c, which runs an instance, and host.c, which serves its calls.
#pragma once

#include <sys/queue.h>

#include "common/thread.h"
#include "server/plugin/source.h"
#include "server/plugin/targets.h"

struct source {
    // Set before the thread starts.
    struct sonde_host host;
    struct sonde_plugin plugin;
    Pb__ProfilerPluginConfig *config;
    Pb__SessionTarget *target;
    Pb__FlightRecorderConfig *flight_recorder;
    pid_t launched_pid;
    struct grant grant;
    char *root;
    int output_fd;
    pthread_t thread;
    struct bell wake; // Rung with each of the requests below.

    LIST_ENTRY(source) link_in_strays; // Under that list's lock.

    // The instance's thread alone.
    void *state;
    struct targets *targets;
    VEC(struct pollfd) polled;
    int timer_fd;
    int flush_status; // Of a flush that wait() has called.

    pthread_mutex_t lock;          // Guards everything below, and is held while an outlet is used.
    struct source_outlets outlets; // All NULL once abandoned.
    bool abandoned;
    bool start_requested, stop_requested;
    uint64_t flushes_requested, flushes_done;
    struct timebase timebase;
    enum source_phase phase;
    struct sonde_error *reason; // From the last fail().
    struct sonde_error *error;
    struct source_requests requests;
    bool has_trigger;
    struct source_trigger trigger;
    bool started, target_failed, has_data, sets_watermark, warned_of_size;
};

extern const struct sonde_host host_functions;

// Sleeps as the host's wait() does.
bool source_wait(struct source *source, struct pollfd *fds, size_t count, uint64_t deadline);

// Notes `err` as the reason for the failure that the plugin is about to return, and gives its status. 0 for NULL.
int source_set_reason(struct source *source, struct sonde_error *err);

void source_tell_loop_locked(struct source *source);
