// A command that is forked but held before exec, so that profilers can be ready for its first instruction.
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include "common/error.h"
#include "common/vec.h"

// "NAME=value" strings, which the vector owns.
struct environment {
    char **items;
    size_t count, capacity;
};

void environment_deinit(struct environment *environment);

// Adds "NAME=value", or replaces the variable of that name.
struct sonde_error *environment_put(struct environment *environment, const char *assignment);

struct launch_user {
    uid_t uid;
    gid_t gid;
    VEC(gid_t) groups;
};

struct launch_options {
    char *const *argv;
    const struct environment *environment; // Complete. It must outlive the launch.
    const char *cwd;                       // NULL: ours.
    const struct launch_user *user;        // NULL: ours.
    // With `stdio` the command is a daemon's child: it gets these three descriptors and no others, a session of its
    // own, and default signal handling. Without, it inherits everything as from a shell.
    const int *stdio;
    const int *output;               // Without `stdio`: its stdout and stderr. NULL: ours.
    const struct rlimit *open_files; // NULL: ours.
};

struct launch {
    pid_t pid;
    int gate_fd; // After the release: readable once exec has succeeded or failed. Closing it earlier ends the child.
    struct launch_options options;
    struct environment additions;
};

// Safe in a process with threads. What `options` points to must outlive the launch. The caller reaps `pid`.
struct sonde_error *launch_hold(const struct launch_options *options, struct launch *launch);
void launch_deinit(struct launch *launch);

// Before the release. With `prepend`, the value goes in front of the present one, with a colon.
struct sonde_error *launch_set_variable(struct launch *launch, const char *name, const char *value, bool prepend);

struct sonde_error *launch_release(struct launch *launch);

// Waits for exec, and says why it failed if it did.
struct sonde_error *launch_result(struct launch *launch);

// For a child after fork: closes every descriptor above 2 but those in `keep`. Async-signal-safe.
void close_other_fds(const int *keep, size_t count);
