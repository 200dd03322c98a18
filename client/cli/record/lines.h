// --format jsonl: a thread that turns records and a local command's output into lines on standard output, at its
// reader's pace. Records wait in a spool meanwhile, so the recording does not. The command waits, as on any pipe.
#pragma once

#include "common/error.h"

struct lines;

struct sonde_error *lines_create(const char *trace_path, struct lines **ret);
void lines_destroy(struct lines *lines);
DEFINE_AUTO(lines)

// The standard output and error for a local command. Close them with lines_start(), once it is forked.
const int *lines_command_fds(const struct lines *lines);
struct sonde_error *lines_start(struct lines *lines);

void lines_add(struct lines *lines, struct bytes record);

// The command's output is held back until the first record, or this, so that `started` comes first.
void lines_let_output_through(struct lines *lines);

// The reader has left, or lines cannot be written.
bool lines_are_over(const struct lines *lines);

struct lines_ending {
    int status;
    const char *error, *trace_path; // Either may be NULL.
    bool has_command;
    int exit_code, signal;
    bool impatient; // A reader that has stopped reading is given up.
};

// Waits until the last line is written. A reader that has left is no error.
struct sonde_error *lines_finish(struct lines *lines, const struct lines_ending *ending);
