// sonde: picks the command.
#include <stdio.h>

#include "client/cli/cli.h"
#include "common/log.h"
#include "common/text.h"

extern const struct command certs_command;
extern const struct command check_command;
extern const struct command diff_command;
extern const struct command doctor_command;
extern const struct command enroll_command;
extern const struct command export_command;
extern const struct command farm_command;
extern const struct command info_command;
extern const struct command plugins_command;
extern const struct command pull_command;
extern const struct command record_command;
extern const struct command report_command;
extern const struct command rm_command;
extern const struct command sessions_command;
extern const struct command snapshot_command;
extern const struct command sql_command;
extern const struct command stop_command;
extern const struct command symbolize_command;
extern const struct command top_command;
extern const struct command view_command;

// In the order of the help. Ends with NULL.
// clang-format off
static const struct command *const commands[] = {
    &record_command,
    &top_command,
    &view_command,
    &info_command,
    &report_command,
    &sql_command,
    &check_command,
    &diff_command,
    &export_command,
    &symbolize_command,
    &sessions_command,
    &snapshot_command,
    &stop_command,
    &pull_command,
    &rm_command,
    &enroll_command,
    &farm_command,
    &doctor_command,
    &plugins_command,
    &certs_command,
    NULL,
};
// clang-format on

static void print_help(FILE *out)
{
    fputs("usage: sonde COMMAND [OPTION...]\n\nRecords, analyses and shows what a Linux device is doing.\n\n", out);
    for (const struct command *const *command = commands; *command; command++)
        fprintf(out, "  %-10s %s\n", (*command)->name, (*command)->summary);
    fputs("\n'sonde COMMAND --help' describes one command.\n", out);
}

static int run(const char *name, int argc, char **argv)
{
    struct nearest nearest = { .wanted = name };
    for (const struct command *const *command = commands; *command; command++) {
        if (strcmp((*command)->name, name) == 0) {
            cli_command = *command;
            return cli_command->run(argc, argv);
        }
        nearest_offer(&nearest, (*command)->name);
    }
    if (nearest_is_close(&nearest))
        log_error("there is no command '%s' (did you mean '%s'?)", name, nearest.best);
    else
        log_error("there is no command '%s'; see 'sonde --help'", name);
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    log_init("sonde", LOG_LEVEL_INFO);
    int status = EXIT_DONE;
    if (argc < 2) {
        print_help(stderr);
        status = EXIT_USAGE;
    } else if (strcmp(argv[1], "help") == 0 && argc > 2) {
        status = run(argv[2], 2, (char *[]){ argv[2], "--help", NULL });
    } else if (strcmp(argv[1], "help") == 0 || strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0) {
        print_help(stdout);
    } else if (strcmp(argv[1], "--version") == 0) {
        puts("sonde " SONDE_VERSION);
    } else {
        status = run(argv[1], argc - 1, argv + 1);
    }
    // A full disk shows only here, and a script must not take half a result for the whole.
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == EXIT_DONE)
        return cli_fail(sonde_error_errno("write the output"));
    return status;
}
