// The options that `sonde report` and `sonde export` share, and those that only some kinds take.
#pragma once

#include "client/cli/cli.h"
#include "common/buf.h"
#include "common/vec.h"

#define REQUEST_HELP                                                                                                   \
    "      --process NAME|PID  only this process; a part of the name will do\n"                                        \
    "      --thread NAME|TID   only this thread\n"                                                                     \
    "      --from TIME, --to TIME  only this range, counted from the trace's start: 1.5s\n"

// Starts as zero.
struct request_parser {
    struct sonde_request request;
    VEC(struct sonde_setting) settings;
    VEC(struct option) options;
    struct buf help;
};

void request_parser_deinit(struct request_parser *parser);

// Makes the options known, and lists the kinds in the help. The command's own options have letters as values, and end
// with a NULL name. `kind_at` is sonde_report_kind, sonde_export_kind or NULL.
void request_parser_begin(struct request_parser *parser, const struct option *own,
                          const struct sonde_kind *(*kind_at)(size_t index));

// Like cli_next_option(), but gives only the command's own.
int request_parser_next(struct request_parser *parser, int argc, char **argv, const char *short_options);

// NULL if there is none.
const struct sonde_kind *request_find_kind(const struct sonde_kind *(*kind_at)(size_t index), const char *name);
