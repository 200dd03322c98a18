// Stands between a local command and our stdout and stderr, and makes a copy for hilog-plugin.
// It is a process of its own, so that what the command leaves running can still write when we have gone.
#pragma once

#include "common/error.h"

struct output_tee {
    bool is_open;
    int output[2]; // The command's stdout and stderr.
    int copy;      // For the server, which opens it through the held command.
    int control;
};

// The output goes on to the two descriptors of `onward`, or for NULL to our own.
struct sonde_error *output_tee_open(struct output_tee *tee, const int *onward);
void output_tee_deinit(struct output_tee *tee);

// Once the command is forked: closes our ends of its pipes.
void output_tee_hand_over(struct output_tee *tee);

// Waits until what the command has written so far is passed on.
void output_tee_catch_up(struct output_tee *tee);
