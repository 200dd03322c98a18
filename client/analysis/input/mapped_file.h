// A whole file as bytes, for formats that cannot be read from front to back. Zero is a valid empty file.
#pragma once

#include "client/analysis/input/input.h"

struct mapped_file {
    struct bytes bytes;
};

// `fd` is a regular file, and may be closed afterwards.
struct sonde_error *mapped_file_init(struct mapped_file *file, int fd);

// All of an input of which nothing was skipped yet. A pipe, or something packed, goes through a temporary file.
struct sonde_error *mapped_file_init_input(struct mapped_file *file, struct input *input);

void mapped_file_deinit(struct mapped_file *file);
