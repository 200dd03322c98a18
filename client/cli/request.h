// The options that `sonde report` and `sonde export` share, and those that only some kinds take.
#pragma once

#include "client/analysis/report/report.h"
#include "client/cli/cli.h"

#define REQUEST_HELP                                                                                                   \
    "      --process NAME|PID  only this process; a part of the name will do\n"                                        \
    "      --thread NAME|TID   only this thread\n"                                                                     \
    "      --from TIME, --to TIME  only this range, counted from the trace's start: 1.5s\n"

// Starts as zero.
struct request_parser {
    struct request request;
    VEC(struct option) options;
};

void request_parser_deinit(struct request_parser *parser);

// Before parsing: makes options known. The command's own have letters as values. Both lists end with a NULL name.
void request_parser_add_own(struct request_parser *parser, const struct option *own);
void request_parser_add_extras(struct request_parser *parser, const struct extra_option *extras);

// Like cli_next_option(), but gives only the command's own.
int request_parser_next(struct request_parser *parser, int argc, char **argv, const char *short_options);

// An error if an option was given that is not among these.
struct sonde_error *request_check_extras(const struct request *request, const char *kind,
                                         const struct extra_option *extras);

// One kind, for the help.
void request_describe(struct buf *help, const char *name, const char *summary, const struct extra_option *extras);
