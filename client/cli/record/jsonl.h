// A live recording with --format jsonl. Whatever goes wrong, its last line is `ended`.
#pragma once

#include "client/cli/record/lines.h"
#include "client/cli/record/live.h"

// Starts as zero, and does nothing unless it is opened.
struct jsonl_format {
    struct lines *lines;
    struct live_observer observer;
    struct event *watch;
};

// Before the command is forked, which is to write to `command->output`.
struct sonde_error *jsonl_format_open(struct jsonl_format *format, const char *path, struct local_command *command);

// Before live_record(), which takes `ret`.
struct sonde_error *jsonl_format_start(struct jsonl_format *format, struct event_base *base,
                                       struct live_observer **ret);

// Writes the rest, and gives the exit status.
int jsonl_format_finish(struct jsonl_format *format, const char *path, const struct local_command *command, int status);
