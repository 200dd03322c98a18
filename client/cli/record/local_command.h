// The command of a recording on this machine. We fork it ourselves, so it runs as it would under `time`.
#pragma once

#include "client/cli/record/output_tee.h"
#include "client/cli/record/plan.h"
#include "common/launch.h"
#include "proto/command_exit.h"

struct local_command {
    const int *output; // NULL, or set beforehand to its standard output and error.
    char **argv;
    struct environment environment;
    struct launch launch; // `launch.pid` is 0 without a command.
    struct output_tee tee;
    bool running, exited;
    struct command_exit exit;
};

// Forks it and holds it before exec, with the plan's folder and variables. If the plan logs its output, the plan's
// target learns where that is.
struct sonde_error *local_command_hold(struct local_command *command, char **argv, struct plan *plan);

// Ends it if it is still there, and reaps it.
void local_command_deinit(struct local_command *command);

struct sonde_error *local_command_release(struct local_command *command, const Pb__StartSessionResponse *response);

// Whether it has exited, and then `exit` says how. It stays a zombie, so that plugins can take a last look.
bool local_command_has_exited(struct local_command *command);

// Gives it `grace` nanoseconds to exit by itself, then asks it to, then insists.
void local_command_end(struct local_command *command, uint64_t grace);

// Waits for it, however long it takes.
void local_command_wait(struct local_command *command);
