// The command that a session launches: held until the plugins are ready, its output sent on as records.
#pragma once

#include <event2/event.h>

#include "proto/command_exit.h"
#include "server/buffer/outbox.h"
#include "server/policy.h"

#define COMMAND_OUTPUT_CAPACITY (16 * MIB)

struct command;

struct command_options {
    const Pb__LaunchCommand *request;
    const struct launch_account *account;
    const struct rlimit *open_files;
    struct outbox *output;
    int *output_copy;      // Gets the read end of a pipe with a copy of it.
    struct event *changed; // Activated when command_state() may have changed.
};

struct sonde_error *command_create(const struct command_options *options, struct command **ret);

// Sends the rest of the output, and kills and reaps the process if it is still there.
void command_destroy(struct command *command);
DEFINE_AUTO(command)

// The same pipe for a command that a local client holds. It must be that client's own.
struct sonde_error *command_open_held_output(const Pb__SessionTarget *target, const struct grant *grant, int *ret);

enum command_state {
    COMMAND_HELD,
    COMMAND_RELEASED, // On its way to exec.
    COMMAND_RUNNING,
    COMMAND_FAILED, // It never ran.
    COMMAND_EXITED, // It stays a zombie until it is destroyed, so that plugins can take a last look.
};

enum command_state command_state(const struct command *command);
pid_t command_pid(const struct command *command);

struct sonde_error *command_release(struct command *command, Pb__LaunchVariable *const *variables, size_t count);

// For COMMAND_FAILED.
const struct sonde_error *command_error(const struct command *command);

// Asks the command and its process group to end, and insists after a while. False if there is no need.
bool command_terminate(struct command *command);

// For COMMAND_EXITED.
void command_describe_exit(const struct command *command, struct command_exit *exit);
