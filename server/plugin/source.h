// One instance of a plugin, on its own thread. These functions are for the loop's thread, and none of them waits.
#pragma once

#include "proto/service.pb-c.h"
#include "server/buffer/outbox.h"
#include "server/plugin/registry.h"
#include "server/plugin/timebase.h"
#include "server/policy.h"

struct source;

enum {
    SOURCE_MAX_RULES = 32
};

// Where an instance's results go. Once it is destroyed, it touches none of them.
struct source_outlets {
    struct outbox *events; // NULL for a probe.
    struct outbox *journal;
    struct bell *bell; // Rung whenever source_report() changes.
};

// The instance copies all of it.
struct source_options {
    const struct sonde_plugin *plugin;
    const Pb__ProfilerPluginConfig *config;          // NULL to run the plugin's probe and nothing else.
    const Pb__SessionTarget *target;                 // May be NULL.
    const Pb__FlightRecorderConfig *flight_recorder; // May be NULL.
    pid_t launched_pid;
    const int *output_fd; // The pipe for command_output(). May be NULL.
    const struct grant *grant;
    const char *root;
    struct source_outlets outlets;
};

// Begins to prepare.
struct sonde_error *source_create(const struct source_options *options, struct source **ret);

// Frees an instance that has ended. Any other is abandoned: its thread keeps the memory until it returns, if ever.
void source_destroy(struct source *source);

void source_start(struct source *source, const struct timebase *timebase);
void source_flush(struct source *source);
void source_stop(struct source *source);

enum source_phase {
    SOURCE_PREPARING,
    SOURCE_PREPARED,
    SOURCE_RUNNING,
    SOURCE_ENDED,
};

struct source_report {
    enum source_phase phase;
    const struct sonde_error *error; // Once ended: why, unless it was asked to. Valid as long as the instance.
    bool started;                    // It is running, or was.
    bool target_failed;              // The error is about the session's target, and no fault of the plugin.
    bool has_data;
    bool is_flushing; // It has not yet done what source_flush() has asked for.
};

struct source_report source_report(struct source *source);

struct source_trigger {
    char reason[512];
    uint64_t since;
};

// False if none has come since the last call. Several give the first one's reason, and the earliest `since`.
bool source_take_trigger(struct source *source, struct source_trigger *ret);

// What the plugin has asked for in prepare and start. Valid once it has been seen running, as long as the instance.
struct source_requests {
    struct buf effective_config;
    bool has_effective_config;
    VEC(Pb__LaunchVariable *) variables;
    uint32_t accepted_rules; // A bit for each.
};

const struct source_requests *source_requests(const struct source *source);
