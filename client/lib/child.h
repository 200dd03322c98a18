// The programs that stand in for a socket: a private sonded, and ssh.
#pragma once

#include <sys/types.h>

#include "client/lib/device.h"
#include "common/buf.h"

// The sonded that was installed or built with this program, or else the one on the PATH. Free the result.
char *child_find_server(void);

struct private_options {
    char *plugin_dir;
    bool prefer_running;
};

// Starts the program for a private or an ssh device, with a socket as its standard input and output.
struct sonde_error *child_spawn(const struct device *device, const struct private_options *options, pid_t *pid,
                                int *fd);

// After the socket has been closed: waits for the program. Gives an error if it failed in a way that explains the
// end of the link.
struct sonde_error *child_reap(const struct device *device, pid_t pid);

// Runs a command on an ssh device to its end. It must print little before it has read `input`. Its errors go to ours.
struct sonde_error *child_run_remote(const struct device *device, const char *const *argv, struct bytes input,
                                     struct buf *output);
