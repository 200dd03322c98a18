// What every command shares: its descriptor, exit statuses and the way it reports errors.
#pragma once

#include <getopt.h>
#include <sonde/sonde.h>

#include "common/error.h"

DEFINE_AUTO(sonde_reader)
DEFINE_AUTO(sonde_run)
DEFINE_AUTO(sonde_viewer)

enum exit_status {
    EXIT_DONE = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
    EXIT_VIOLATION = 3,
    EXIT_UNDECIDED = 4,
    EXIT_COMMAND_FAILED = 5,
};

// One per file, as `const struct command NAME_command`, and listed in main.c.
struct command {
    const char *name;
    const char *summary;
    const char *help;
    void (*print_help)(void);          // In place of `help`, if it is not one constant.
    int (*run)(int argc, char **argv); // argv[0] is the command's name. Gives an exit status.
};

extern const struct command *cli_command; // The one that is running.
extern const char *cli_more_help;         // Printed behind its help. For a list that is made at run time.

// getopt_long() that handles -h, --help and mistakes by itself, and then exits. Gives -1 after the last option.
int cli_next_option(int argc, char **argv, const char *short_options, const struct option *long_options);

// The value of --format.
struct sonde_error *cli_parse_format(const char *text, enum sonde_format *ret);

// These print one line to stderr and give the exit status. They consume `err`; with NULL they give EXIT_DONE.
int cli_fail(struct sonde_error *err);
int cli_usage_error(struct sonde_error *err);
int cli_bad_input(struct sonde_error *err); // In a file that the user has written: usage, with no pointer to --help.
int cli_usage(const char *format, ...) PRINTF_LIKE(1);

// The latest line that they have printed, or NULL.
const char *cli_last_error(void);

// Whether it is one, or ends with a slash.
bool cli_is_folder(const char *path);
