// A CreateSessionRequest in the making: what a config file says, and what flags add to it.
#pragma once

#include <sonde/recording.h>

#include "common/vec.h"
#include "proto/message.h"
#include "proto/service.pb-c.h"

struct plan {
    Pb__CreateSessionRequest *from_file; // May be NULL.
    Pb__ProfilerSessionConfig session;   // Starts as the file's.
    Pb__SessionTarget target;            // Its arrays are filled in by plan_request().
    Pb__LaunchCommand launch;

    VEC(int32_t) pids;
    VEC(char *) process_names;
    VEC(ProtobufCBinaryData) argv, env;
    VEC(Pb__Label *) labels;
    VEC(Pb__ProfilerPluginConfig *) added; // By flags.
    bool optional;    // Plugins that are added now are from the default set: one that cannot start is skipped.
    bool is_watched;  // Somebody sees the events as they come.
    size_t ring_size; // For every plugin. 0 leaves it to the file, and then to the device.
};

void plan_init(struct plan *plan);
void plan_deinit(struct plan *plan);

// Takes `request` over. Call it before anything is set in `session`.
void plan_use_file(struct plan *plan, Pb__CreateSessionRequest *request);

// Whether the command line names a process or a command.
bool plan_has_target(const struct plan *plan);

size_t plan_plugin_count(const struct plan *plan);
const Pb__ProfilerPluginConfig *plan_find_plugin(const struct plan *plan, const char *name); // NULL if it has none.

// "KEY=value"
struct sonde_error *plan_add_label(struct plan *plan, const char *text);

// `interval` is in nanoseconds. A plugin that the file configures stays as it is there.
struct sonde_error *plan_add_plugin(struct plan *plan, const char *name, uint64_t interval,
                                    const ProtobufCMessage *config);

// The command is launched by the device unless `held_pid` is set. Free the result with message_destroy().
struct sonde_error *plan_request(const struct plan *plan, int32_t held_pid, Pb__CreateSessionRequest **ret);

// sonde_recording_create() with such a request.
struct sonde_error *plan_start_recording(struct sonde_client *client, const Pb__CreateSessionRequest *request,
                                         const struct sonde_recording_callbacks *callbacks, void *context,
                                         struct sonde_recording **ret);
