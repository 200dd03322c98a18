// sonde farm: picks the subcommand. Each has a file in farm/, and is named "farm VERB".
#include <stdio.h>

#include "client/cli/cli.h"
#include "common/text.h"

extern const struct command farm_add_command;
extern const struct command farm_lease_command;
extern const struct command farm_list_command;
extern const struct command farm_publish_command;
extern const struct command farm_record_command;
extern const struct command farm_release_command;
extern const struct command farm_remove_command;
extern const struct command farm_revoke_command;
extern const struct command farm_status_command;
extern const struct command farm_top_command;

// In the order of the help.
// clang-format off
static const struct command *const subcommands[] = {
    &farm_add_command,
    &farm_remove_command,
    &farm_list_command,
    &farm_status_command,
    &farm_top_command,
    &farm_record_command,
    &farm_publish_command,
    &farm_lease_command,
    &farm_release_command,
    &farm_revoke_command,
};
// clang-format on

static const char *verb_of(const struct command *command)
{
    return command->name + strlen("farm ");
}

static void print_help(void)
{
    puts("usage: sonde farm COMMAND [OPTION...]\n\nWorks with many devices as one. They are listed in the inventory: "
         "SONDE_INVENTORY, or else\nsonde/inventory.json in the XDG config folder.\n");
    for (size_t i = 0; i < COUNT_OF(subcommands); i++)
        printf("  %-10s %s\n", verb_of(subcommands[i]), subcommands[i]->summary);
    puts("\n'sonde farm COMMAND --help' describes one command.");
}

static int run(int argc, char **argv)
{
    cli_next_option(argc, argv, "+", (const struct option[]){ { 0 } });
    if (optind == argc)
        return cli_usage("give a command");
    argc -= optind;
    argv += optind;
    optind = 0; // Has getopt start afresh.
    struct nearest nearest = { .wanted = argv[0] };
    for (size_t i = 0; i < COUNT_OF(subcommands); i++) {
        if (strcmp(verb_of(subcommands[i]), argv[0]) == 0) {
            cli_command = subcommands[i];
            return cli_command->run(argc, argv);
        }
        nearest_offer(&nearest, verb_of(subcommands[i]));
    }
    if (nearest_is_close(&nearest))
        return cli_usage("there is no command 'farm %s' (did you mean '%s'?)", argv[0], nearest.best);
    return cli_usage("there is no command 'farm %s'", argv[0]);
}

const struct command farm_command = {
    .name = "farm",
    .summary = "Name, watch and record many devices as one",
    .print_help = print_help,
    .run = run,
};
