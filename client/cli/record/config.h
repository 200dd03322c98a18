// From the command line and a config file to a complete plan.
#pragma once

#include "client/cli/record/options.h"

struct config_file {
    const char *name;
    struct buf text;
};

void config_file_deinit(struct config_file *file);

// These two report their errors, and give an exit status.

// Reads the config, if there is one, and adds what the flags say.
int record_plan(struct record_options *options, struct config_file *file);

// Opens the remote, and checks the config's plugin names against the device's.
int record_connect(struct record_options *options, const struct config_file *file);

const char *record_output_path(const struct record_options *options);
